"""Turns the tables of a TOML file into dataclasses, with errors that name the key."""

import re
import sys
from collections.abc import Iterable
from dataclasses import MISSING, fields, is_dataclass
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin, get_type_hints

from quarkstream.arguments import LEAST_TOL, Between
from quarkstream.errors import InputError

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text in quotes"}


Steps = Annotated[int, Between(0, 100_000)]
Count = Annotated[int, Between(1, 100_000)]
Size = Annotated[float, Between(0, 1000)]
Positive = Annotated[float, Between(1e-6, 1000)]
Tolerance = Annotated[float, Between(LEAST_TOL, 0.1)]


def unknown(what: str, word: str, known: Iterable[str], hint: str = "") -> NoReturn:
    known = list(known)
    close = get_close_matches(word.lower(), known, 1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known) or 'none'}"
    raise InputError(f"unknown {what}: {hint or advice}")


def parse(kind: Any, value: Any, key: str = "") -> Any:
    """`value` as a `kind`. `tuple[X, ...]` also takes one X, and a dataclass checks itself in `__post_init__`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (kind,) = set(arguments) - {NoneType}
        return parse(kind, value, key)
    if origin is Annotated:
        number, (least, most) = parse(arguments[0], value, key), arguments[1]
        _expect(least <= number <= most, key, f"from {least:g} to {most:g}", value)
        return number
    if origin is Literal:
        word = parse(str, value, key)
        return word.lower() if word.lower() in arguments else unknown(f"{key} {word!r}", word, arguments)
    if origin is tuple:
        return _sequence(arguments, value, key)
    if origin is dict or is_dataclass(kind):
        _expect(isinstance(value, dict), key, f"a table, such as [{key}{'.name' * (origin is dict)}]", value)
        return _named(arguments[1], value, key) if origin is dict else _table(kind, value, key)
    if kind is float and type(value) in (int, float) and abs(value) <= sys.float_info.max:
        return float(value)
    _expect(type(value) is kind and kind is not float, key, _KINDS[kind], value)
    return value


def _expect(holds: bool, key: str, what: str, value: Any) -> None:
    if not holds:
        raise InputError(f"{key} must be {what}, not {value!r:.60}")


def _sequence(kinds: tuple[Any, ...], value: Any, key: str) -> tuple[Any, ...]:
    if kinds[-1] is not ...:
        _expect(isinstance(value, list) and len(value) == len(kinds), key, f"a list of {len(kinds)} numbers", value)
        return tuple(parse(kind, item, key) for kind, item in zip(kinds, value))
    of_lists = get_origin(kinds[0]) is tuple
    single = not isinstance(value, list) or (of_lists and bool(value) and not isinstance(value[0], list))
    return tuple(parse(kinds[0], item, key) for item in ([value] if single else value))


def _named(kind: Any, table: dict[str, Any], key: str) -> dict[str, Any]:
    for name, value in table.items():
        _expect(bool(re.fullmatch(r"\w{1,40}", name)), f"a name in [{key}]", "letters, digits and _", name)
        if not isinstance(value, dict):
            raise InputError(f"{key}.{name} belongs in a table with a name of your choice, such as [{key}.first]")
    return {name: parse(kind, value, f"{key}.{name}") for name, value in table.items()}


def _table(kind: Any, table: dict[str, Any], key: str) -> Any:
    hints, prefix = get_type_hints(kind, include_extras=True), f"{key}." * bool(key)
    for name in table:
        if name not in hints:
            raise _Stray(name, prefix, list(hints))
    for entry in fields(kind):
        if entry.name not in table and entry.default is MISSING and entry.default_factory is MISSING:
            raise InputError(f"{prefix}{entry.name} is missing")
    values = {name: parse(hints[name], value, prefix + name) for name, value in table.items()}
    try:
        return kind(**values)
    except InputError as error:
        raise InputError(f"[{key}]: {error}" if key else str(error)) from None


class _Stray(Exception):
    """A key that its table lacks."""


def _homes(kind: Any, name: str, table: str = "") -> list[str]:
    """The tables that have a key `name`."""
    if get_origin(kind) is dict:
        return _homes(get_args(kind)[1], name, f"{table}.NAME")
    if not is_dataclass(kind):
        return [home for part in get_args(kind) for home in _homes(part, name, table)]
    hints = get_type_hints(kind)
    below = [home for key, part in hints.items() for home in _homes(part, name, f"{table}.{key}".lstrip("."))]
    return [f"in [{table}]" if table else "above the first table"] * (name in hints) + below


def parse_document(kind: Any, document: dict[str, Any]) -> Any:
    """`parse` for a whole file. A stray key is told its right spelling, or its right table."""
    try:
        return parse(kind, document)
    except _Stray as stray:
        name, prefix, known = stray.args
    homes = [] if get_close_matches(name.lower(), known, 1, 0.8) else _homes(kind, name)
    unknown(f"key {prefix + name!r}", name, known, f"it belongs {' or '.join(homes)}" * bool(homes))
