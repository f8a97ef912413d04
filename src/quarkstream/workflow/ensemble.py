"""The files of an ensemble: finding them, their order, and their places in Markov chains."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from quarkstream.errors import InputError

MIN_CHAIN = 5  # pyerrors needs as many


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


def find(patterns: Sequence[str], folder: Path, own: Sequence[Path]) -> list[str]:
    """The files that the patterns name, each once, relative to `folder`. Patterns pass over the job's `own` files."""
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
        if not names:
            raise InputError(f"no file matches {pattern!r} in {folder.absolute()}")
        for name in sorted(names, key=natural_order):
            found.setdefault(os.path.realpath(folder / name), name)
    return sorted(found.values(), key=natural_order)


def chains(names: Sequence[str]) -> tuple[list[str], list[int]]:
    """Each file's chain and its number there, for names in natural order.

    The number is the last in the name, and the rest names the chain. Where that makes no chains with even steps
    and a few gaps at most, the files count as one chain, 1, 2, 3.
    """
    parts = [re.fullmatch(r"(.*?)([0-9]{1,15})([^0-9]*)", name, re.DOTALL) for name in names]
    places = [(f"{part[1]}*{part[3]}", int(part[2])) for part in parts if part]
    steps = [b - a for (first, a), (second, b) in zip(places, places[1:]) if first == second]  # noqa: RUF007
    lengths = Counter(chain for chain, _ in places).values()
    if (
        len(places) == len(names)
        and min(lengths, default=0) >= MIN_CHAIN
        and min(steps, default=0) > 0
        and not any(step % min(steps) for step in steps)
        and sum(steps) <= 4 * len(steps) * min(steps)
    ):
        return [chain for chain, _ in places], [number for _, number in places]
    return ["all"] * len(names), list(range(1, len(names) + 1))
