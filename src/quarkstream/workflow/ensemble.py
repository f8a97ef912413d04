"""The files of an ensemble: finding them, their order, and their places in Markov chains."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from math import gcd
from pathlib import Path, PurePath

from quarkstream.errors import InputError


def normal_path(path: str) -> str:
    """A path as typed on any system, in one spelling."""
    return PurePath(os.path.expanduser(path.replace("\\", "/"))).as_posix()


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts conf.9 before conf.10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))], name


def unmatched(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that `find` would not give even if their files existed."""
    listed = set(map(normal_path, patterns))  # a job may list thousands of files one by one
    wildcards = list(filter(glob.has_magic, listed))
    return [name for name in names if name not in listed and not any(_matches(name, each) for each in wildcards)]


def _matches(name: str, pattern: str) -> bool:
    is_as_deep = "**" in pattern or name.count("/") == pattern.count("/")
    return is_as_deep and fnmatchcase(name, pattern.replace("**/", "*"))


def find(patterns: Sequence[str], folder: Path, own: Sequence[Path], measured: Sequence[str] = ()) -> list[str]:
    """The files that the patterns name, each once, relative to `folder`. Patterns pass over the job's `own` files.

    Each must match a file, or else one that was `measured` and has been deleted since.
    """
    found: dict[str, str] = {}
    skipped = [Path(os.path.realpath(path)) for path in own]
    for pattern in map(normal_path, patterns):
        names = [pattern]
        if glob.has_magic(pattern) and not os.path.lexists(folder / pattern):
            names = [
                name
                for name in glob.glob(pattern, root_dir=folder, recursive=True)
                if not (folder / name).is_dir()
                and not any(map(Path(os.path.realpath(folder / name)).is_relative_to, skipped))
            ]
        if not names and not any(_matches(name, pattern) for name in measured):
            raise InputError(f"no file matches {pattern!r} in {folder.absolute()}")
        for name in sorted(names, key=natural_order):
            found.setdefault(os.path.realpath(folder / name), name)
    return sorted(found.values(), key=natural_order)


def chains(names: Sequence[str], by_second: bool = False) -> tuple[list[str], list[int]]:
    """Each file's chain, and its number there.

    Of the numbers in a name, the one that varies most counts along the chain, and the rest of the name is the chain's.
    Files that this leaves alone form one chain. Numbers that are uneven by more than a few gaps become 1, 2, 3.
    `by_second` counts by the number that varies next most, which is right for many short chains.
    """
    alike = defaultdict(list)
    for name in sorted(names, key=natural_order):
        parts = re.split("([0-9]{1,15})", name)
        alike[tuple(parts[::2])].append(parts)
    members: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for group in alike.values():
        ranked = sorted(((len({parts[i] for parts in group}), i) for i in range(1, len(group[0]), 2)), reverse=True)
        others = [i for values, i in ranked[1:] if values > 1 and by_second]
        counter = others[0] if others else ranked[0][1] if ranked else 0
        for parts in group:
            chain = "".join([*parts[:counter], "*", *parts[counter + 1 :]])
            members[chain].append((int(parts[counter]) if counter else 0, "".join(parts)))
    lonely = [members.pop(chain)[0][1] for chain in list(members) if len(members[chain]) == 1 and len(names) > 1]
    places = {name: ("all", number) for number, name in enumerate(sorted(lonely, key=natural_order), 1)}
    for chain, files in members.items():
        numbers = [number for number, _ in sorted(files)]
        steps = [b - a for a, b in pairwise(numbers)]
        is_even = all(steps) and sum(steps) <= 4 * len(steps) * gcd(*steps)
        for count, (number, name) in enumerate(sorted(files), 1):
            places[name] = (chain, number if is_even else count)
    return [places[name][0] for name in names], [places[name][1] for name in names]
