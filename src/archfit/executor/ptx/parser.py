"""Parse the directives, declarations and statements of PTX."""

from __future__ import annotations

from collections.abc import Iterator

from archfit.executor.ptx.syntax import (
    SPACES,
    TYPE_WIDTHS,
    Block,
    Declaration,
    Function,
    Instruction,
    Label,
    Name,
    PtxError,
    PtxModule,
    Statement,
)
from archfit.executor.ptx.tokens import Tokens

_LINKAGES = (".visible", ".extern", ".weak", ".common")
_OPAQUE_TYPES = ("texref", "samplerref", "surfref")
_SPACE_DIRECTIVES = tuple(f".{space}" for space in SPACES)
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_MAX_ALIGNMENT = 1 << 16


def parse_module(text: str) -> PtxModule:
    """Parse everything but the bodies of functions. Raise PtxError if it is not valid."""
    module, tokens = PtxModule(text), Tokens(text)
    tokens.expect(".version")
    tokens.take("number", "a version, such as 8.0")
    while tokens.kind != "end":
        is_extern = tokens.text == ".extern"
        while tokens.text in _LINKAGES:
            tokens.advance()
        if tokens.text in (".entry", ".func"):
            function = _function(tokens)
            if function.body or function.name not in module.functions:
                module.functions[function.name] = function
        elif tokens.text in _SPACE_DIRECTIVES:
            module.variables |= {each.name: each for each in _declarations(tokens, is_extern)}
        else:
            _module_directive(tokens, module)
    if not module.target:
        raise PtxError(1, "there is no .target after the .version")
    return module


def parse_body(module: PtxModule, function: Function) -> Block:
    assert function.body is not None
    return _BodyParser(Tokens(module.text, *function.body)).block()


def _module_directive(tokens: Tokens, module: PtxModule) -> None:
    if tokens.accept(".target"):
        module.target = tokens.take("word", "a target, such as sm_80")
        while tokens.accept(","):
            tokens.take("word", "an option of the target")
    elif tokens.accept(".address_size"):
        module.address_size = tokens.integer()
    elif tokens.accept(".file"):
        number = tokens.integer()
        parts = [tokens.take("string", "a file's name")[1:-1]]
        if tokens.kind == "string":
            parts.append(tokens.advance()[1:-1])
        module.files[number] = "/".join(parts)
        while tokens.accept(","):
            tokens.integer()
    elif tokens.accept(".section"):
        tokens.advance()
        tokens.skip_braces()
    elif tokens.accept(".alias"):
        line, names = tokens.line, [getattr(each, "text", "") for each in tokens.operands(";")]
        if len(names) != 2 or names[1] not in module.functions:
            raise PtxError(line, ".alias needs a name and a function")
        module.functions[names[0]] = module.functions[names[1]]
    elif tokens.accept(".pragma"):
        _skip_statement(tokens)
    else:
        raise tokens.unexpected("a directive, a variable or a function")


def _function(tokens: Tokens) -> Function:
    line, is_kernel = tokens.line, tokens.advance() == ".entry"
    _skip_attribute(tokens)
    results = () if is_kernel else _parameters(tokens)
    name = tokens.take("word", "the function's name")
    parameters = _parameters(tokens)
    directives: dict[str, tuple[int, ...]] = {}
    while tokens.kind == "directive" and tokens.text not in (*_LINKAGES, ".entry", ".func"):
        directive, numbers = tokens.advance()[1:], []
        if directive == "pragma":
            _skip_statement(tokens)
        while tokens.kind == "number":
            numbers.append(tokens.integer())
            tokens.accept(",")
        directives[directive] = tuple(numbers)
    body = None
    if not tokens.accept(";"):
        body = (tokens.start, tokens.line)
        tokens.skip_braces()
    return Function(line, name, is_kernel, results, parameters, directives, body)


def _parameters(tokens: Tokens) -> tuple[Declaration, ...]:
    found: list[Declaration] = []
    if tokens.accept("("):
        while not tokens.accept(")"):
            if found:
                tokens.expect(",")
            if tokens.text not in (".param", ".reg"):
                raise tokens.unexpected("a parameter")
            found.append(_declarator(tokens, _qualifiers(tokens, is_extern=False)))
    return tuple(found)


def _declarations(tokens: Tokens, is_extern: bool = False) -> Iterator[Declaration]:
    common = _qualifiers(tokens, is_extern)
    yield _declarator(tokens, common)
    while tokens.accept(","):
        yield _declarator(tokens, common)
    tokens.expect(";")


def _qualifiers(tokens: Tokens, is_extern: bool) -> Declaration:
    """Read what comes before a variable's name, into a declaration that has no name yet."""
    found = Declaration(tokens.line, tokens.advance()[1:], "", "", 0, is_extern=is_extern)
    while _skip_attribute(tokens) or tokens.kind == "directive":
        word = tokens.take("directive", "a type")[1:]
        if word == "align":
            alignment = tokens.integer()
            if not 0 < alignment <= _MAX_ALIGNMENT or alignment & (alignment - 1):
                raise PtxError(tokens.last_line, f"{alignment} is not a valid alignment")
            # After .ptr, it is the alignment of what the parameter points to.
            found = found if found.is_pointer else found._replace(alignment=alignment)
        elif word in TYPE_WIDTHS or word in _OPAQUE_TYPES:
            found = found._replace(type=word)
        elif word in _VECTORS:
            found = found._replace(lanes=_VECTORS[word])
        elif word == "ptr":
            found = found._replace(is_pointer=True)
        elif not (found.is_pointer and word in SPACES):
            raise PtxError(tokens.last_line, f".{word} is not a type")
    if not found.type:
        raise tokens.unexpected("a type")
    return found._replace(alignment=found.alignment or found.size)


def _declarator(tokens: Tokens, common: Declaration) -> Declaration:
    line, name = tokens.line, tokens.take("word", "a name")
    numbered, shape = None, []
    if tokens.accept("<"):
        numbered = tokens.integer()
        tokens.expect(">")
    while tokens.accept("["):
        shape.append(0 if tokens.text == "]" else tokens.integer())
        tokens.expect("]")
    if any(length < 0 for length in shape):
        raise PtxError(line, f"{name} has a negative size")
    initialiser = tokens.operand() if tokens.accept("=") else None
    return common._replace(
        line=line, name=name, numbered=numbered, shape=tuple(shape), initialiser=initialiser
    )


def _skip_attribute(tokens: Tokens) -> bool:
    if not tokens.accept(".attribute"):
        return False
    tokens.expect("(")
    depth = 1
    while depth and tokens.kind != "end":
        depth += {"(": 1, ")": -1}.get(tokens.advance(), 0)
    return True


def _skip_statement(tokens: Tokens) -> None:
    while tokens.kind != "end" and tokens.text != ";":
        tokens.advance()
    tokens.expect(";")


class _BodyParser:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._frames: tuple[tuple[int, int], ...] = ()
        self._frames_at: dict[tuple[int, ...], tuple[tuple[int, int], ...]] = {}

    def block(self) -> Block:
        tokens, statements = self._tokens, list[Statement]()
        tokens.expect("{")
        with tokens.nested():
            while not tokens.accept("}"):
                statements += self._statement()
        return Block(statements)

    def _statement(self) -> Iterator[Statement]:
        tokens = self._tokens
        if tokens.text == "{":
            yield self.block()
        elif tokens.accept(".loc"):
            self._location()
        elif tokens.accept(".pragma"):
            _skip_statement(tokens)
        elif tokens.text in _SPACE_DIRECTIVES or tokens.text in _LINKAGES:
            is_extern = tokens.text in _LINKAGES and tokens.advance() == ".extern"
            if tokens.text not in _SPACE_DIRECTIVES:
                raise tokens.unexpected("a state space")
            yield from _declarations(tokens, is_extern)
        elif not tokens.accept(";"):
            yield self._instruction_or_label()

    def _instruction_or_label(self) -> Instruction | Label:
        tokens, guard = self._tokens, None
        if tokens.accept("@"):
            prefix = "!" if tokens.accept("!") else ""
            guard = Name(tokens.take("word", "a predicate"), prefix=prefix)
        line, opcode = tokens.line, tokens.take("word", "an instruction")
        if guard is None and tokens.accept(":"):
            return self._label(line, opcode)
        while tokens.kind == "directive":
            opcode += tokens.advance()
        tokens.is_in_call = opcode.startswith("call")
        return Instruction(line, opcode, tokens.operands(";"), guard, self._frames)

    def _label(self, line: int, name: str) -> Label:
        tokens = self._tokens
        if tokens.accept(".branchtargets"):
            return Label(
                line, name, tuple(getattr(each, "text", "") for each in tokens.operands(";"))
            )
        if tokens.text in (".callprototype", ".calltargets"):
            _skip_statement(tokens)
        return Label(line, name)

    def _location(self) -> None:
        """Read a ``.loc``. An inlined one names an earlier one, whose callers are its own too."""
        tokens = self._tokens
        place = (tokens.integer(), tokens.integer(), tokens.integer())
        callers: tuple[tuple[int, int], ...] = ()
        while tokens.accept(","):
            if tokens.accept("inlined_at"):
                caller = (tokens.integer(), tokens.integer(), tokens.integer())
                callers = self._frames_at.get(caller) or (caller[:2],)
            else:
                tokens.expect("function_name")
                tokens.advance()
                if tokens.accept("+"):
                    tokens.integer()
        self._frames_at[place] = frames = (place[:2], *callers[:40])
        # Line 0 marks code that the compiler merged from several lines.
        self._frames = tuple(frame for frame in frames if frame[1]) or self._frames
