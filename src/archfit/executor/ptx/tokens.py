"""Split PTX into tokens, and read its operands and constant expressions."""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from archfit.executor.ptx.syntax import Applied, Group, Name, Number, Operand, PtxError

_COMMENT = r"//[^\n]*|/\*.*?\*/"
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(
    rf"""(?:\s+|{_COMMENT})*(?:
        (?P<word>[A-Za-z_$%][\w$]*(?:\.\w+(?:::\w+)*)*)
      | (?P<number>0[xXfFdDbB][0-9a-fA-F]+U?|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?)
      | (?P<directive>\.\w+(?:::\w+)*)
      | (?P<string>{_STRING})
      | (?P<sign><<|>>|\S)
      | (?P<end>\Z))""",
    re.X | re.S | re.A,
)
_BRACE = re.compile(rf"[{{}}]|{_COMMENT}|{_STRING}|/\*", re.S)
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_MAX_DEPTH = 60
_OPERATORS: dict[str, tuple[int, Callable[[Any, Any], Any]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda a, b: a << (b & 63)),
    ">>": (4, lambda a, b: a >> (b & 63)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, lambda a, b: a / b if isinstance(a + b, float) else _divided(a, b)),
}


class Tokens:
    """A cursor in PTX. ``text``, ``kind`` and ``line`` describe the token that comes next."""

    def __init__(self, source: str, position: int = 0, line: int = 1) -> None:
        self.source = source
        self.start = self._end = position
        self.line = self.last_line = line
        self.text = self.kind = ""
        self.is_in_call = False
        self._depth = 0
        self.advance()

    def advance(self) -> str:
        """Move past the next token, and return it."""
        passed = self.text
        match = _TOKEN.match(self.source, self._end)
        assert match is not None, "any character is a token"
        self.kind = match.lastgroup or "end"
        start, self._end = match.span(self.kind)
        self.last_line = self.line
        self.line += self.source.count("\n", self.start, start)
        self.start, self.text = start, match[self.kind]
        return passed

    def accept(self, text: str) -> bool:
        if self.text != text:
            return False
        self.advance()
        return True

    def expect(self, text: str) -> None:
        if not self.accept(text):
            # A missing semicolon belongs to the line that it would have ended.
            raise self.unexpected(repr(text), self.last_line if text == ";" else self.line)

    def take(self, kind: str, description: str) -> str:
        if self.kind != kind:
            raise self.unexpected(description)
        return self.advance()

    def unexpected(self, wanted: str, line: int | None = None) -> PtxError:
        found = "the end of the text" if self.kind == "end" else repr(self.text[:40])
        return PtxError(line or self.line, f"expected {wanted}, and found {found}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth == _MAX_DEPTH:
            raise PtxError(self.line, "brackets are nested too deeply")
        self._depth += 1
        yield
        self._depth -= 1

    def skip_braces(self) -> None:
        """Move past a block in braces without reading it."""
        if self.text != "{":
            raise self.unexpected("'{'")
        depth = 0
        for match in _BRACE.finditer(self.source, self.start):
            depth += {"{": 1, "}": -1}.get(match[0], 0)
            if match[0] == "/*":
                break
            if not depth:
                self._end = match.end()
                self.advance()
                return
        raise PtxError(self.line, "this '{' is never closed")

    def integer(self) -> int:
        return self._whole(self._primary())

    def operands(self, closer: str) -> tuple[Operand, ...]:
        """Read operands with commas between them, and then ``closer``."""
        items = [] if self.text == closer else [self.operand()]
        while items and self.accept(","):
            items.append(self.operand())
        self.expect(closer)
        return tuple(items)

    def operand(self) -> Operand:
        first = self._simple_operand()
        return Group("|", (first, self._simple_operand())) if self.accept("|") else first

    def _simple_operand(self) -> Operand:
        if self.text in _CLOSERS and not self._starts_expression():
            opener = self.advance()
            with self.nested():
                return Group(opener, self.operands(_CLOSERS[opener]))
        is_prefixed = self.text in ("!", "-") and self._following().lastgroup == "word"
        if is_prefixed or (self.kind == "word" and self.text != "WARP_SZ"):
            return self._name(self.advance() if is_prefixed else "")
        number = self._expression(1)
        return self._applied(self._whole(number)) if self.text == "(" else number

    def _name(self, prefix: str) -> Operand:
        text, _, selector = self.advance().partition(".")
        if text == "generic" and self.text == "(":
            return self._applied(text)
        index = 0
        if self.accept("["):
            index = self._whole(self._expression(1))
            self.expect("]")
        return Name(text, selector, prefix, self._offset(), index)

    def _applied(self, function: str | int) -> Applied:
        self.expect("(")
        with self.nested():
            argument = self.operand()
        self.expect(")")
        return Applied(function, argument, self._offset())

    def _offset(self) -> int:
        return self._whole(self._expression(5)) if self.text in ("+", "-") else 0

    def _following(self) -> re.Match[str]:
        match = _TOKEN.match(self.source, self._end)
        assert match is not None, "any character is a token"
        return match

    def _starts_expression(self) -> bool:
        """Return whether a parenthesis holds arithmetic, and not the arguments of a call."""
        if self.text != "(":
            return False
        following = self._following()
        is_constant = following["number"] or following["sign"] in ("(", "-", "~", "!")
        return bool(is_constant) and not self.is_in_call

    def _expression(self, least: int) -> Number:
        left = self._primary()
        while self.text in _OPERATORS and _OPERATORS[self.text][0] >= least:
            precedence, function = _OPERATORS[self.advance()]
            right = self._expression(precedence + 1)
            try:
                left = Number(_wrapped(function(left.value, right.value)))
            except (TypeError, ArithmeticError):
                raise PtxError(self.last_line, "this constant cannot be computed") from None
        return left

    def _primary(self) -> Number:
        if self.accept("WARP_SZ"):
            return Number(32)
        if self.text not in ("(", "+", "-", "~", "!"):
            return self._literal()
        sign = self.advance()
        with self.nested():
            inner = self._expression(1) if sign == "(" else self._primary()
        if sign == "(":
            self.expect(")")
        if sign in "(+":
            return inner
        if sign == "-":
            return Number(-inner.value)
        return Number(~self._whole(inner) if sign == "~" else int(not inner.value))

    def _literal(self) -> Number:
        text = self.take("number", "a number or a name").removesuffix("U")
        try:
            if text[:2].lower() in ("0f", "0d"):
                bits = bytes.fromhex(text[2:])
                return Number(struct.unpack(f">{text[1].lower()}", bits)[0], bits)
            if re.fullmatch(r"\d{1,24}|0[xXbB]\w{1,64}", text):
                return Number(_wrapped(int(text, 8 if re.fullmatch(r"0\d+", text) else 0)))
            return Number(float(text))
        except (ValueError, struct.error):
            raise PtxError(self.last_line, f"{text[:40]} is not a valid number") from None

    def _whole(self, number: Number) -> int:
        if not isinstance(number.value, int):
            raise PtxError(self.last_line, f"{number.value} is not a whole number")
        return number.value


def _wrapped(value: Any) -> Any:
    """Return an integer as a signed one of 64 bits, and a float as it is."""
    return (value + (1 << 63)) % (1 << 64) - (1 << 63) if isinstance(value, int) else value


def _divided(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
