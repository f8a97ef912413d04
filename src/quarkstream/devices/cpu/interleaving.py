"""Lets neighbouring entries of a matrix product take turns.

An entry is two chains of FMAs, and each step of a chain waits for the one before. A core needs about eight chains to
keep busy, and does not look far enough ahead to find them in long rows.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from quarkstream.kernel.ir import Node

_TOGETHER = 3  # entries; the sums of more would not stay in the registers
_SHORTEST = 8  # products in an entry


def _entries(nodes: Sequence[Node], repeatable: set[Node]) -> Iterator[list[Node]]:
    """Split `nodes` into runs that extend at most two chains."""
    entry: list[Node] = []
    ends: list[Node] = []
    for node in nodes:
        if node not in repeatable:
            summed = {"fma": node.args[2:], "add": node.args, "sub": node.args, "neg": node.args}.get(node.op, ())
            if extended := [end for end in ends if end in summed]:
                ends.remove(extended[0])
            elif len(ends) != 1 or node.op not in ("fma", "mul") or ends[0] in node.args:
                yield entry
                entry, ends = [], []
            ends.append(node)
        entry.append(node)
    yield entry


def _factors(entry: list[Node]) -> list[tuple[Node, ...]]:
    return [node.args[:2] for node in entry if node.op in ("fma", "mul")]


def _can_join(group: list[list[Node]], entry: list[Node], repeatable: set[Node]) -> bool:
    """Whether `entry` multiplies the same vector as the group, and needs none of its results."""
    first, own = _factors(group[0]), _factors(entry)
    if len(group) == _TOGETHER or min(len(first), len(own)) < _SHORTEST:
        return False
    results = set().union(*group) - repeatable
    shared = set().union(*first) & set().union(*own)
    return 3 * len(shared) > len(own) and all(results.isdisjoint(node.args) for node in entry)


def interleave(nodes: Sequence[Node], repeatable: set[Node]) -> list[Node]:
    """`repeatable` nodes are computed wherever they are needed, so they take no turn."""
    groups: list[list[list[Node]]] = []
    for entry in _entries(nodes, repeatable):
        if groups and _can_join(groups[-1], entry, repeatable):
            groups[-1].append(entry)
        else:
            groups.append([entry])
    ordered: list[Node] = []
    for group in groups:
        if len(group) > 1:
            ordered += [node for entry in group for node in entry if node in repeatable]
            group = [[node for node in entry if node not in repeatable] for entry in group]
        ordered += [node for turn in zip_longest(*group) for node in turn if node]
    return ordered
