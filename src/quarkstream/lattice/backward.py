"""The gradient of a recorded program, as another recorded program."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from quarkstream.devices import Buffer, Kernel, Program, Scalars, Sites
from quarkstream.devices.device import Launch
from quarkstream.devices.launch import launch_trace
from quarkstream.devices.steps import on_host
from quarkstream.devices.traces import printed
from quarkstream.errors import InputError, KernelError
from quarkstream.kernel.algebra import real_parts
from quarkstream.kernel.gradient import Seed, Target, adjoint, as_element
from quarkstream.kernel.gradient_plan import Gather, plan
from quarkstream.kernel.ir import F32, widest
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import blas
from quarkstream.lattice.geometry import LatticeSites
from quarkstream.lattice.reordering import launch_both_parities
from quarkstream.lattice.tape import Entry, Rule, Tape

Finish = tuple[Any, ...]  # a function(x, gradient, *arguments) and its arguments
_adjoint = Kernel(adjoint)


def gradient(
    program: Program,
    of: Buffer | Iterable[Buffer] | Mapping[Buffer, Buffer | None],
    into: Mapping[Buffer, Buffer | Finish],
    *,
    has_run: bool = False,
) -> Program:
    """A program that finds the gradient of some of `program`'s results in some of its inputs.

    `of` is the Scalars whose sums add up to the function. Or it maps each result, a field or Scalars, to the function's
    gradient in it. `into` maps each input to a field that gets its gradient: d/dRe + i d/dIm of each entry. Or it
    gives (finish, *arguments), and finish(x, part, *arguments) is called inside the kernels with parts that add up to
    the gradient.

    The new program does again what it needs of `program`. `has_run` promises that all of that has just been done.
    """
    tape = Tape(program)
    seeds = of if isinstance(of, Mapping) else dict.fromkeys([of] if isinstance(of, Buffer) else of)
    for result, seed in seeds.items():
        if result not in tape.final:
            raise InputError("the program does not write the result whose gradient is asked for")
        if not (isinstance(result, Scalars) if seed is None else _kind(seed)[1:] == _kind(result)[1:]):
            raise InputError("the gradient in a result must be a field of its kind, which only a sum can do without")
    for field, out in into.items():
        if isinstance(out, Buffer) and (out is field or _kind(out)[1:] != _kind(field)[1:]):
            raise InputError("the gradient in an input goes to another field with its sites, element and columns")
    if has_run:
        tape.held = dict(tape.final)
    with program.device.record() as backward:
        sweep = _Sweep(tape, seeds, into)
        for entry, varying in reversed(list(zip(tape.entries, tape.varying(into)))):
            sweep.undo(entry, varying)
        sweep.finish()
        if has_run:  # so that it can run again, and the results are intact
            tape.restore({field: tape.final[field] for field in (*sweep.relied_on, *seeds)})
    return backward


def _kind(field: Buffer) -> tuple[Any, ...]:
    return field.precision, field.storage.per_site and field.sites, field.element, field.columns


def _update(x: Site, gradient: Any, out: TracedArray, written: tuple[int, ...], kept: tuple[int, ...]) -> None:
    """Set the `written` components to the gradient, and add their old values where those are `kept`."""
    flat = real_parts if out.element.is_complex else np.ravel
    parts = enumerate(zip(flat(out[x]), flat(gradient)))
    values = [old if k not in written else new + old if k in kept else new for k, (old, new) in parts]
    out[x] = as_element(values, out.element.shape, out.element.is_complex)


@Kernel
def _clear(x: Site, out: TracedArray, components: tuple[int, ...]) -> None:
    _update(x, np.zeros(out.element.shape), out, components, ())


@Kernel
def _pass_on(x: Site, gradient: TracedArray, finish: Callable[..., None], *arguments: Any) -> None:
    finish(x, gradient[x], *arguments)


class _Sweep:
    """Goes back through a tape. A field has a gradient only between its last reader and its first writer."""

    def __init__(self, tape: Tape, seeds: Mapping[Buffer, Buffer | None], into: Mapping[Buffer, Any]) -> None:
        self.tape, self.gradients = tape, dict(seeds)
        self.finishes = {field: out for field, out in into.items() if not isinstance(out, Buffer)}
        self.results = {field: out for field, out in into.items() if isinstance(out, Buffer)}
        self.gradients |= self.results
        self.borrowed = set(seeds)  # their gradients are the caller's, and are copied before any change
        # The components that each gradient holds. The others stand for zero, whatever is in memory.
        self.live: dict[Buffer, frozenset[int]] = defaultdict(frozenset, {field: _all(field) for field in seeds})
        self.spare: dict[Any, list[Buffer]] = defaultdict(list)
        self.relied_on: dict[Buffer, None] = {}

    def undo(self, entry: Entry, varying: set[Buffer]) -> None:
        seeded = {field: sorted(parts & self.live[field]) for field, parts in entry.writes.items()}
        seeded, launch = {field: parts for field, parts in seeded.items() if parts}, entry.recorded.launch
        replaced: dict[Buffer, frozenset[int]] = {}
        if seeded and not varying.isdisjoint(entry.reads):
            if isinstance(launch, Rule):
                self._by_rule(entry, launch, varying)
            else:
                replaced = self._by_kernels(entry, launch, seeded, varying)
        for field, parts in seeded.items():
            dead = frozenset(parts) - replaced.get(field, frozenset())
            if field not in varying:
                self.live[field] = frozenset()
            elif isinstance(launch, Rule) or _sites(launch).count >= field.sites.count:
                self.live[field] -= dead
            elif dead:
                _clear(self._writable(field), tuple(sorted(dead)), over=_sites(launch))
            if not self.live[field]:
                self._release(field)

    def finish(self) -> None:
        for field in self.results:
            self._whole(field)

    def _by_kernels(
        self, entry: Entry, launch: Launch, seeded: dict[Buffer, list[int]], varying: set[Buffer]
    ) -> dict[Buffer, frozenset[int]]:
        """It returns the components whose gradient now is that in their values before the launch."""
        trace, buffers, sites = launch.trace, launch.buffers, _sites(launch)
        parity = sites.parity if isinstance(sites, LatticeSites) else None
        slots = tuple(slot for slot, field in enumerate(buffers) if field in varying and field in entry.reads)
        parts = tuple((buffers.index(field), k) for field, components in seeded.items() for k in components)
        integers = {node.attr for node in trace.nodes if node.op == "number" and not node.type.is_float}
        numbers = [np.uint32(int(n) % 2**32) if k in integers else n for k, n in enumerate(launch.numbers)]
        precision = widest([F32, *(node.type for node in trace.nodes if node in trace.by_site)])
        replaced = {}
        for gather in map(Gather._make, printed(plan, trace, slots, parts, parity is not None)):
            over = sites if parity is None else sites.lattice.parity[(parity + gather.parity) % 2]  # type: ignore[attr-defined]
            for first in range(0, trace.columns, gather.columns or trace.columns):
                columns = (np.uint32(first), gather.columns) if gather.columns else None
                while True:
                    seeds = [Seed(buffers.index(f), tuple(k), self.gradients[f]) for f, k in seeded.items()]
                    targets = [self._target(entry, buffers[slot], slot, k, over) for slot, k in gather.targets]
                    arguments = (trace, buffers, numbers, seeds, targets, gather.displacements, columns)
                    bound = _adjoint.trace(*arguments, precision=precision, columns=1 if columns else trace.columns)
                    written = {bound[1][slot] for slot in bound[0].written}
                    lent = [field for field in self.borrowed if self.gradients[field] in written]
                    if not lent:
                        break
                    self._writable(lent[0])
                self._launch(entry, bound, over)
                for slot, components in gather.targets:
                    if buffers[slot] not in self.finishes:
                        self.live[buffers[slot]] |= frozenset(components)
                        replaced[buffers[slot]] = frozenset(components)
        return replaced

    def _target(self, entry: Entry, field: Buffer, slot: int, components: tuple[int, ...], over: Sites) -> Target:
        if field in self.finishes:
            return Target(slot, components, self.finishes[field][0], self.finishes[field][1:])
        if over.count < field.sites.count:
            self._whole(field, frozenset(components))
        overwritten = entry.writes.get(field, frozenset())
        kept = tuple(k for k in components if k in self.live[field] and k not in overwritten)
        return Target(slot, components, _update, (self._gradient(field), components, kept))

    def _launch(self, entry: Entry, bound: tuple[Any, list[Buffer], list[float]], over: Sites) -> None:
        trace, buffers, numbers = bound
        if not trace.written and not trace.summed:  # as when the launch only added to a field
            return
        read = {buffers[access.slot] for access in trace.loads}
        self._need({field: version for field, version in entry.reads.items() if field in read})
        if isinstance(over, LatticeSites) and over.parity is None and buffers[0].sites is over:
            launch_both_parities(trace, buffers, numbers)
        else:
            launch_trace(trace, buffers, numbers, over)

    def _by_rule(self, entry: Entry, rule: Rule, varying: set[Buffer]) -> None:
        if not entry.writes.keys().isdisjoint(entry.reads):
            raise KernelError("the outputs of with_rule must be other fields than its inputs")
        self._need(entry.reads | dict.fromkeys(entry.writes, self.tape.entries.index(entry)))
        d_outputs = [self._whole(field) if self.live[field] else None for field in rule.outputs]
        d_inputs = [self._whole(field, writable=True) if field in varying else None for field in rule.inputs]
        if rule.on_host:
            self.tape.device.submit(on_host(lambda: rule.backward(d_inputs, d_outputs)))
        else:
            rule.backward(d_inputs, d_outputs)
        for field in rule.inputs:
            if field in self.finishes and field in self.gradients:
                _pass_on(self.gradients[field], *self.finishes[field])
                self._release(field)

    def _need(self, versions: dict[Buffer, int]) -> None:
        final, held = self.tape.final, self.tape.held
        self.relied_on |= {field: None for field in final if held.get(field) == final[field] and field in versions}
        self.tape.restore(versions)

    def _gradient(self, field: Buffer) -> Buffer:
        if field not in self.gradients:
            spare = self.spare[_kind(field)]
            self.gradients[field] = spare.pop() if spare else field.like()
        if (found := self.gradients[field]) is None:
            found = self.gradients[field] = Scalars(field.device, field.columns, field.element).set(1)
        return found

    def _writable(self, field: Buffer) -> Buffer:
        if field in self.borrowed:
            self.borrowed.remove(field)
            lent = self._gradient(field)
            del self.gradients[field]
            blas.copy(self._gradient(field), lent)
        return self._gradient(field)

    def _whole(self, field: Buffer, components: frozenset[int] | None = None, writable: bool = False) -> Buffer:
        """The gradient, with zeros written out."""
        if missing := (components or _all(field)) - self.live[field]:
            _clear(self._writable(field), tuple(sorted(missing)))
            self.live[field] |= missing
        return self._writable(field) if writable else self._gradient(field)

    def _release(self, field: Buffer) -> None:
        found, self.live[field] = self.gradients.pop(field), frozenset()
        if found is not None and field not in self.borrowed:
            self.spare[_kind(field)].append(found)
        self.borrowed.discard(field)


def _all(field: Buffer) -> frozenset[int]:
    return frozenset(range(field.element.components))


def _sites(launch: Launch) -> Sites:
    """Those of a lattice, whatever the order in which the launch visits them."""
    return getattr(launch.sites, "in_storage_order", launch.sites)
