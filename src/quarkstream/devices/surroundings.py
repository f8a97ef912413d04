"""Finds what a kernel's Python can read besides its arguments' values, so that a launch notices when that changes.

It follows globals, closures, defaults, containers, arrays and attributes. Of attributes, only those count that some
function on the way names, so that a counter or a history on the same object does not cause a new trace. Nor
does anything in an object whose class has `NEVER_CHANGES`, such as a lattice with its tables.
"""

import dis
import gc
import sys
from collections import deque
from collections.abc import Callable, ItemsView, Iterable, KeysView, Mapping, ValuesView
from functools import lru_cache, partial
from itertools import chain
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from quarkstream.devices.buffer import Buffer

_MISSING = object()
_VALUES = (int, float, complex, str, bytes, np.generic)
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "cupy", "torch", "numba"} - {"__main__"}
# Their objects hold numbers and users' functions, which their own code reads under names that we do not see.
_HOLDERS = {"collections", "numpy", "scipy"}
_BY_COMPUTED_NAME = {"getattr", "vars", "globals", "eval", "__dict__", "attrgetter", "asdict", "astuple"}
# How methods, properties, partial functions and decorators hold what they call.
_WRAPPED = ("__func__", "__self__", "fget", "func", "args", "keywords", "__wrapped__")
_MAKING = ("__new__", "__init__", "__post_init__")
_READING_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _is_users(module: Any) -> bool:
    return _package(module) != "quarkstream" and _package(module) not in _LIBRARIES


@lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    """The attributes and words, the globals and the modules that `code` and the functions inside it name."""
    instructions = list(dis.get_instructions(code))
    loaded = {one.argval for one in instructions if one.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    imported = {one.argval for one in instructions if one.opname == "IMPORT_NAME"}
    words = {one.argval for one in instructions if one.opname in _READING_ATTRIBUTES}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for ours, theirs in zip((words, loaded, imported), _names(constant)):
                ours |= theirs
        words.update(word for word in (constant if isinstance(constant, tuple) else [constant]) if type(word) is str)
    return words, loaded, imported


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _items(mapping: Mapping[Any, Any]) -> Any:
    try:
        return tuple(chain.from_iterable(mapping.items()))
    except Exception:  # one that is closed or not yet built, which the kernel cannot have read either
        return _MISSING


def _attributes(value: Any) -> dict[str, Any] | None:
    """Unlike `vars`, this runs none of a proxy's own code."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return None


def _state(value: Any) -> Any:
    """A kernel can see what kind of field this is, but not its numbers. Holding it would keep its memory."""
    if isinstance(value, Buffer):
        return value.sites, *value.storage
    return tuple(map(_state, value)) if type(value) is tuple else value


def _is_same(now: Any, then: Any) -> bool:
    if now is then:
        return True
    now = _state(now) if isinstance(now, Buffer) else now
    if type(now) is not type(then):
        return False
    if isinstance(now, tuple):
        return len(now) == len(then) and all(map(_is_same, now, then))
    return isinstance(now, _VALUES) and bool(now == then)


class Surroundings:
    """The state, at this moment, of all that can be reached from `roots`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.has_users_code = False
        self._watched: list[tuple[Callable[[], Any], Any]] = []
        _Walk(self).run(roots)

    def are_unchanged(self) -> bool:
        for read, then in self._watched:  # noqa: SIM110  # all() would double the cost of a launch's check
            if (now := read()) is not then and not _is_same(now, then):
                return False
        return True

    def watch(self, read: Callable[[], Any]) -> Any:
        self._watched.append((read, _state(value := read())))
        return value


class _Walk:
    def __init__(self, found: Surroundings) -> None:
        self.found = found
        self.pending: list[Any] = []
        self.seen: dict[int, Any] = {}
        self.classes: set[type] = set()
        self.words: set[str] = set()
        self.takes_any_name = False
        # Attributes that no function has named so far: their names, how to read one, and whether it can change.
        self.unnamed: list[tuple[set[str], Callable[[str, Any], Any], bool]] = []

    def run(self, roots: Iterable[Any]) -> None:
        self.pending += roots
        while self.pending:
            while self.pending:
                if id(value := self.pending.pop()) not in self.seen:
                    self.seen[id(value)] = value
                    self._visit(value)
            for names, get, can_change in self.unnamed:
                takes_all = self.takes_any_name and can_change
                for name in [n for n in names if n in self.words or (takes_all and not n.startswith("__"))]:
                    names.remove(name)
                    self._follow(partial(get, name, _MISSING), can_change)

    def _follow(self, read: Callable[[], Any], can_change: bool = True) -> None:
        self.pending.append(self.found.watch(read) if can_change else read())

    def _namespace(self, names: Mapping[str, Any], can_change: bool) -> None:
        self.unnamed.append(({name for name in names if isinstance(name, str)}, names.get, can_change))

    def _visit(self, value: Any) -> None:
        if isinstance(value, str):
            self.words.add(value)
        if value is None or isinstance(value, (*_VALUES, Buffer)) or hasattr(type(value), "NEVER_CHANGES"):
            return
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, ModuleType):
            if _package(value.__name__) not in _LIBRARIES:
                self._namespace(vars(value), _is_users(value.__name__))
            elif value.__name__ == "os":
                self._namespace({"environ": value.environ, "getenv": value.environ}, False)
        elif isinstance(value, type):
            self._class(value)
            self.pending += [vars(base).get(name) for base in value.__mro__ for name in _MAKING]
        else:
            self._contents(value)
            self._instance(value)

    def _function(self, function: FunctionType) -> None:
        module = function.__globals__.get("__name__")
        for cell in function.__closure__ or ():
            self._follow(partial(_content, cell))
        if _package(module) in _LIBRARIES or str(module).startswith("namedtuple_"):
            return
        is_users = _is_users(module)
        words, loaded, imported = _names(function.__code__)
        self.words |= words
        for name in loaded:
            if is_users:
                self._follow(partial(function.__globals__.get, name, _MISSING))
            else:
                self._own(function.__globals__.get(name))
        if not is_users:
            return
        self.found.has_users_code = True
        self.takes_any_name |= not _BY_COMPUTED_NAME.isdisjoint(words | loaded)
        self.pending += [sys.modules.get(part) for name in imported for part in (name, _package(name))]
        self.pending += [function.__defaults__, function.__kwdefaults__]
        self.found.watch(partial(getattr, function, "__code__"))  # IPython's autoreload replaces it
        self._namespace(vars(function), True)
        if loaded & {"globals", "eval"}:
            self._namespace(function.__globals__, True)

    def _own(self, value: Any) -> None:
        """quarkstream's own globals are constants. Its functions are followed for the attributes that they name."""
        if isinstance(value, FunctionType | type | ModuleType):
            self.pending.append(value)

    def _class(self, kind: type) -> None:
        for base in set(kind.__mro__) - self.classes:
            self.classes.add(base)
            if _package(base.__module__) not in _LIBRARIES:
                self._namespace(vars(base), _is_users(base.__module__))
                special = (name for name in vars(base) if name.startswith("__") and name not in _MAKING)
                self.pending += [method for name in special if isinstance(method := vars(base)[name], FunctionType)]

    def _contents(self, value: Any) -> None:
        if isinstance(value, tuple | frozenset):
            self.pending += value
        elif isinstance(value, Mapping):
            self._follow(partial(_items, value))
        elif isinstance(value, list | set | deque | bytearray | KeysView | ValuesView | ItemsView):
            self._follow(partial(tuple, value))
        elif isinstance(value, np.ndarray):
            self._follow(lambda: tuple(value.flat) if value.dtype == object else value.tobytes())
        elif isinstance(value, np.ufunc):  # np.frompyfunc shows its function nowhere else
            self.pending += filter(callable, gc.get_referents(value))
        elif hasattr(type(value), "tolist"):  # the arrays of CuPy, torch and Python
            self.found.watch(lambda: repr(value.tolist()))

    def _instance(self, value: Any) -> None:
        kind = type(value)
        self._class(kind)
        attributes = _attributes(value)
        if attributes and _package(kind.__module__) in _HOLDERS:
            self.pending.append(attributes)
        if _package(kind.__module__) in _LIBRARIES and (callable(value) or hasattr(kind, "__get__")):
            held = (name for name in _WRAPPED if hasattr(kind, name) or name in (attributes or ()))
            self.pending += [getattr(value, name, None) for name in held]
        elif attributes is not None:
            self._namespace(attributes, True)
            self.found.watch(partial(len, attributes))  # a new attribute may hide the class's
        if _package(kind.__module__) not in _LIBRARIES:
            members = (item for base in kind.__mro__ for item in vars(base).items())
            slots = {name for name, member in members if isinstance(member, MemberDescriptorType)}
            self.unnamed.append((slots, partial(getattr, value), True))
