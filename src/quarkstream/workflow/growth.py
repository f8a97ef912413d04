"""How the parameters of results may change: by additions only."""

from collections.abc import Iterator
from typing import Any

Parameters = dict[str, Any]
# Quarks carry what they take from these, so these may change.
_DEFAULTS = ("action", "solver", "link_smearing")
_LISTS = ("hadrons", "momenta", "positions", "sinks", "separations", "currents", "gammas", "times", "operators")
_COUNTS = ("random", "exact", "hits")


def describe_change(key: str, old: Any, new: Any) -> str:
    was, now = ("unset" if side is None else "set" if isinstance(side, dict) else side for side in (old, new))
    return f"{key} was {was} and is now {now}"


def _is_optional(path: tuple[str, ...], value: Any) -> bool:
    """A table at the top, or one with a name, only adds results. A table within those changes them."""
    return (isinstance(value, dict) and len(path) <= 2) or path[-1] in _LISTS + _COUNTS


def _changes(old: Any, new: Any, path: tuple[str, ...], may_lack: bool) -> Iterator[str]:
    key = ".".join(path)
    if (
        old == new
        or (old is None and _is_optional(path, new))
        or (may_lack and new is None and _is_optional(path, old))
    ):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changes(old.get(name), new.get(name), (*path, name), may_lack)
        # A hit of noise is numbered by its place.
        if old.get("kind") == "noise" and any(a != b for a, b in zip(old["positions"] or (), new["positions"] or ())):
            yield f"{key}.positions of a noise source can only be added to at the end"
    elif path[-1] in _LISTS and isinstance(old, list) and isinstance(new, list):
        yield from (f"{key} no longer has {item}" for item in old if item not in new and not may_lack)
    elif not (path[-1] in _COUNTS and new is not None and (may_lack or new > old)):
        yield describe_change(key, old, new)


def _essentials(parameters: Parameters) -> Parameters:
    kept = {key: value for key, value in parameters.items() if key not in _DEFAULTS}
    if not parameters["quarks"]:  # then no source has been used
        return {
            key: value for key, value in kept.items() if key not in ("gauge_fixing", "sources", "measure", "smearing")
        }
    return kept | {"action": {"boundary": parameters["action"]["boundary"]}}


def conflicts(old: Parameters, new: Parameters, may_lack: bool = False) -> list[str]:
    """In words, what keeps results for `old` from being part of those for `new`, or with `may_lack` of a union."""
    before, after = _essentials(old), _essentials(new)
    if may_lack and not new["quarks"]:
        before = {key: before[key] for key in before.keys() & after.keys()}
    found = [line for key in before for line in _changes(before[key], after.get(key), (key,), may_lack)]
    causes = [line for key in _DEFAULTS for line in _changes(old[key], new[key], (key,), False)] if found else []
    return list(dict.fromkeys(causes + found))


def _joined(old: Any, new: Any, key: str) -> Any:
    if old is None or new is None:
        return new if old is None else old
    if isinstance(old, dict):
        return {name: _joined(old.get(name), new.get(name), name) for name in old | new}
    if key in _LISTS:
        return old + [item for item in new if item not in old]
    return max(old, new) if key in _COUNTS else old


def union(old: Parameters, new: Parameters) -> Parameters:
    """Of two that have no conflicts."""
    if not (old["quarks"] and new["quarks"]):
        return (old if old["quarks"] else new) | {"flow": old["flow"] or new["flow"]}
    shared = old["link_smearing"] if old["link_smearing"] == new["link_smearing"] else None
    return dict(_joined(old, new, "")) | {"link_smearing": shared}
