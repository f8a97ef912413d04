"""Divides the adjoint of a trace into kernels that are as few as may be, but each small enough to compile well."""

from collections import defaultdict
from typing import Any, NamedTuple

from quarkstream.errors import KernelError
from quarkstream.kernel.gradient import (
    HERE,
    LINEAR,
    Part,
    differentiable_operands,
    displacement_of,
    downstream,
    ingredients,
)
from quarkstream.kernel.ir import Node
from quarkstream.kernel.schedule import reachable
from quarkstream.kernel.trace import Displacement, Trace

_BUDGET = 3200  # operations. The six staples of a link take 2,500.
_BUDGET_OF_SUMS = 5200  # their adjoints hold no gradients in registers, so two links can share a pass over memory
_MOSTLY_SHARED = 0.35  # work that adds no more than this share of itself to a kernel joins it, whatever the size

Components = tuple[int, tuple[int, ...]]  # a slot, and components of its element


class Gather(NamedTuple):
    """One adjoint kernel."""

    targets: tuple[Components, ...]
    displacements: tuple[Displacement, ...]
    columns: int  # how many it sums at once, or 0 if each column has its own gradient
    parity: int  # that of the displacements, where the launch has one


def _work(trace: Trace, loads: list[Node], useful: set[Node], tag: Any) -> set[Any]:
    """Stands for the operations that find the gradient of `loads`, so that a union counts shared ones once."""
    active, reached = downstream(trace.nodes, loads) & useful, set()
    for node in reversed(trace.nodes):
        if node in active and (node in reached or node.op in ("store", "sum")):
            reached |= {node, *(node.args[k] for k in differentiable_operands(node))}
    active &= reached
    steps: set[Any] = set()
    needed: list[Node] = []
    for node in active:
        for k in differentiable_operands(node):
            if node.args[k] in active and node.op not in LINEAR and (node.op, k) != ("fma", 2):
                steps.add((tag, node, k))
                needed += [node.args[1 - k]] if node.op in ("mul", "fma") else node.args
    return steps | {(tag, node) for node in (*ingredients(needed), *(n for n in active if n.op in ("store", "sum")))}


def _reads(trace: Trace, slots: tuple[int, ...], useful: set[Node]) -> dict[Any, dict[Displacement, list[Node]]]:
    """The loads of `slots` by displacement. Each matrix of an element such as [mu, row, column] is kept apart."""
    found: dict[Any, dict[Displacement, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for node in trace.nodes:
        if node.op != "load" or node.attr[0] not in slots or node not in useful:
            continue
        (slot, component), displacement = node.attr, displacement_of(node.args[0])
        storage = trace.storages[slot]
        if not storage.type.is_float or not storage.per_site:
            kind = "integers" if storage.per_site else "a sum that it reads: pass that sum's gradient as a weight"
            raise KernelError(f"{trace.name} cannot be differentiated in {kind}")
        if displacement is None or (storage.columns > 1 and node.args[1].op != "column"):
            raise KernelError(f"{trace.name} cannot be differentiated, as it computes which site or column to read")
        if slot in trace.written and displacement != HERE:
            raise KernelError(f"{trace.name} cannot be differentiated, as it reads neighbours in a field it writes")
        shape = storage.element.shape
        matrix = component * shape[0] // storage.element.components if len(shape) > 2 else 0
        found[slot, 0 if slot in trace.written else matrix][displacement].append(node)
    return found


def plan(trace: Trace, slots: tuple[int, ...], seeded: tuple[Part, ...], by_parity: bool) -> list[tuple[Any, ...]]:
    """The `Gather`s for the gradient in `slots`, as plain tuples. That of fields that the trace overwrites is last."""
    outputs = [node for node in trace.nodes if node.op in ("store", "sum") and node.attr in seeded]
    for node in outputs:
        if node.op == "store" and (
            displacement_of(node.args[0]) != HERE or node.args[1].by_column != (trace.columns > 1)
        ):
            raise KernelError(f"{trace.name} cannot be differentiated, as it writes to another site or column")
    useful = set(reachable(outputs))
    kernels: list[tuple[Gather, set[Any], bool]] = []  # with their work, and whether more targets may join
    overwritten: list[Components] = []
    for (slot, _), by_displacement in _reads(trace, slots, useful).items():
        target = (slot, tuple(sorted({node.attr[1] for loads in by_displacement.values() for node in loads})))
        is_shared = trace.columns > trace.storages[slot].columns
        if slot in trace.written:
            overwritten.append(target)
            continue
        for parity in (0, 1):
            works = {
                displacement: _work(trace, loads, useful, displacement)
                for displacement, loads in by_displacement.items()
                if by_parity * sum(displacement) % 2 == parity
            }
            if works:
                _place(kernels, Gather((target,), tuple(works), int(is_shared), parity), works, trace)
    last = [Gather(tuple(overwritten), (HERE,), 0, 0)] if overwritten else []
    gathers = [gather._replace(columns=_summed(gather, len(work), trace.columns)) for gather, work, _ in kernels]
    return [tuple(gather) for gather in (*gathers, *last)]


def _summed(gather: Gather, size: int, columns: int) -> int:
    return gather.columns and max(
        n for n in range(1, columns + 1) if columns % n == 0 and (n == 1 or n * size <= _BUDGET)
    )


def _place(
    kernels: list[tuple[Gather, set[Any], bool]], new: Gather, works: dict[Displacement, set[Any]], trace: Trace
) -> None:
    whole = set().union(*works.values())
    if len(whole) > _BUDGET and len(works) > 1:
        kernels.append((new._replace(displacements=()), set(), False))
        for displacement, work in works.items():
            gather, done, _ = kernels[-1]
            if done and len(done | work) > _BUDGET:
                kernels.append((new._replace(displacements=(displacement,)), work, False))
            else:
                kernels[-1] = (gather._replace(displacements=(*gather.displacements, displacement)), done | work, False)
        return
    for index, (gather, done, is_open) in enumerate(kernels):
        if not is_open or (gather.columns, gather.parity) != (new.columns, new.parity):
            continue
        size = len(done | whole)
        fits = (
            size * trace.columns <= _BUDGET if new.columns else size <= (_BUDGET if trace.written else _BUDGET_OF_SUMS)
        )
        if fits or size - len(done) <= _MOSTLY_SHARED * len(whole):
            displacements = tuple(dict.fromkeys((*gather.displacements, *new.displacements)))
            joined = gather._replace(targets=gather.targets + new.targets, displacements=displacements)
            kernels[index] = (joined, done | whole, True)
            return
    kernels.append((new, whole, True))
