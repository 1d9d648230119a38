"""Read CMake's conditions and definitions, and restate them in the C preprocessor's syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

from archfit.land.gate.conditions import UNKNOWN, Branch
from archfit.land.gate.model import Definition

# Variables get this prefix, which keeps them apart from macros of the same name.
VARIABLE = "cmake__"

TOKEN = re.compile(
    r"""(?P<comment>\#\[(=*)\[.*?\]\2\]|\#[^\n]*)|\[(=*)\[.*?\]\3\]
    |"(?:\\.|[^"\\])*"|[()]|(?:\\.|[^\s()"\#\\])+""",
    re.S | re.X,
)
_OPERATORS = {"AND": "&&", "OR": "||", "NOT": "!", "(": "(", ")": ")"}
_CONSTANTS = dict.fromkeys(("ON", "TRUE", "YES", "1"), "1") | dict.fromkeys(
    ("OFF", "FALSE", "NO", "0"), "0"
)
_WINDOWS = re.compile(r"WIN32|MINGW|WINDOWS|MSVC(_\w+)?", re.I)
_FILE_OR_KEYWORD = re.compile(r"\w\.\w+$|\s|^([A-Z_]+|\$\{\w+\})$(?<!_DIR\})")
_MAX_VALUES = 50
_MAX_PATH_LENGTH = 300
BACKENDS = {"CUDA": "CUDA", "NVIDIA": "CUDA", "HIP": "HIP", "ROCM": "HIP", "AMD": "HIP"}


class Command(NamedTuple):
    """A CMake command, with its name in lower case and the indexes of its lines."""

    name: str
    arguments: list[str]
    lines: range


def branches_around(lines: Sequence[str]) -> list[tuple[Branch, ...]]:
    """Return the branches around each line. An ``if`` is inside the branch that it opens."""
    around: list[tuple[Branch, ...]] = [()] * len(lines)
    for command, branches in commands_with_branches(lines):
        for number in command.lines:
            around[number] = branches or around[number]
    return around


def expanded(commands: Iterable[Command]) -> Iterator[Command]:
    """Yield each command with the values that earlier ones may have given to its variables.

    This serves to find paths, so branches are ignored and a list of files is left as a variable.
    """
    values: dict[str, list[str]] = {}
    for command in commands:
        arguments = [each for word in command.arguments for each in _substituted(word, values)]
        match command.name, arguments:
            case ("set" | "foreach", [name, *words]) | ("list", ["APPEND", name, *words]):
                folders = (word for word in words if not _FILE_OR_KEYWORD.search(word))
                earlier = values.get(name, []) if command.name != "foreach" else []
                values[name] = list(dict.fromkeys([*earlier, *folders]))[:_MAX_VALUES]
        yield command._replace(arguments=arguments)


def _substituted(word: str, values: Mapping[str, Sequence[str]]) -> list[str]:
    parts = re.split(r"(\$\{\w+\})", word)
    choices = ((part.startswith("${") and values.get(part[2:-1])) or [part] for part in parts)
    found = map("".join, islice(product(*choices), _MAX_VALUES))
    # The variable stays too, since it may hold files as well.
    return list(dict.fromkeys([word, *(each for each in found if len(each) < _MAX_PATH_LENGTH)]))


def definitions(lines: Sequence[str]) -> Iterator[Definition]:
    """Yield the variables that are set, and the macros that are passed to the compiler."""
    for (name, arguments, _), branches in commands_with_branches(lines):
        conditions = tuple(branch.condition for branch in branches)
        if name in ("set", "option", "cmake_dependent_option") and arguments:
            is_plain = name == "set" and len(arguments) == 2
            value = _CONSTANTS.get(arguments[1].upper(), UNKNOWN) if is_plain else UNKNOWN
            yield Definition(VARIABLE + arguments[0], value, conditions)
        option = r"^(?:-D)?" if name.endswith("compile_definitions") else r"(?<!\w)-D"
        for argument in arguments:
            for macro, value in re.findall(rf"{option}([A-Za-z_]\w*)(?:=(\S*))?", argument):
                yield Definition(macro, value or "1", conditions)


def _commands(lines: Sequence[str]) -> Iterator[Command]:
    text, words, depth = "\n".join(lines), list[str](), 0
    name, first, line, position = "", 0, 0, 0
    for token in TOKEN.finditer(text):
        line, position = line + text.count("\n", position, token.start()), token.start()
        if token["comment"]:
            continue
        if depth == 0 and token[0] != "(":
            name, first, words = token[0].lower(), line, []
            continue
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        words.append(token[0].strip('"'))
        if depth == 0:
            yield Command(name, words[1:-1], range(first, line + 1))


def commands_with_branches(lines: Sequence[str]) -> Iterator[tuple[Command, tuple[Branch, ...]]]:
    """Yield each command with the branches around it."""
    stack: tuple[Branch, ...] = ()
    for command in _commands(lines):
        text = f"{command.name}({' '.join(command.arguments)})"
        if command.name == "if":
            stack = (*stack, Branch(text, _condition(command.arguments)))
        elif command.name == "elseif" and stack:
            stack = (*stack[:-1], stack[-1].followed_by(text, _condition(command.arguments)))
        elif command.name == "else" and stack:
            stack = (*stack[:-1], stack[-1].followed_by(f"the else of {stack[-1].directive}", "1"))
        yield command, stack
        stack = stack[:-1] if command.name == "endif" else stack


def _condition(arguments: Sequence[str]) -> str:
    parts, test = list[str](), list[str]()
    for word in arguments:
        if word in _OPERATORS:
            parts += [_test(test), _OPERATORS[word]]
            test = []
        else:
            test.append(word)
    return " ".join([*parts, _test(test)]).strip() or UNKNOWN


def _test(words: Sequence[str]) -> str:
    """Restate one test, such as ``MSVC`` or ``BACKEND STREQUAL "hip"``."""
    names = [re.sub(r"\W", "", word) for word in words]
    match names:
        case []:
            return ""
        case [name]:
            return "_WIN32" if _WINDOWS.fullmatch(name) else VARIABLE + name
        case [left, "STREQUAL" | "MATCHES" | "IN_LIST", right]:
            if _WINDOWS.fullmatch(left) or _WINDOWS.fullmatch(right):
                return "_WIN32" if "SYSTEM" in left + right else f"(_WIN32 && {UNKNOWN})"
            if backend := BACKENDS.get(left.upper()) or BACKENDS.get(right.upper()):
                return f"{VARIABLE}IS_{backend}"
        case [left, "GREATER" | "GREATER_EQUAL" | "VERSION_GREATER" | "VERSION_GREATER_EQUAL", _]:
            return f"({_test([left])} && {UNKNOWN})"
    return UNKNOWN
