"""A recorded program as a tape: which launch wrote what, and how to get back what a later one overwrote."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from quarkstream.devices import Buffer, Program
from quarkstream.devices.device import Recorded
from quarkstream.devices.steps import on_host
from quarkstream.errors import KernelError

# backward(gradients of the inputs, gradients of the outputs). None stands for one that is not wanted, or zero.
Backward = Callable[[list[Buffer | None], list[Buffer | None]], None]


@dataclass
class Rule:
    """Steps of a program that are differentiated by `backward`."""

    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    backward: Backward
    on_host: bool


def with_rule(
    forward: Callable[[], None],
    backward: Backward,
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    *,
    waits: bool = False,
) -> None:
    """Do `forward`, which fills `outputs` from `inputs`, so that `gradient` differentiates it with `backward`.

    `backward(d_inputs, d_outputs)` adds to each of `d_inputs` that is not None, and may read inputs and outputs.
    With `waits` both run in Python at each replay, and so may wait for results, as a solve does.
    """
    device = outputs[0].device
    with device.record() as program:
        if waits:
            device.submit(on_host(lambda: forward()))
        else:
            forward()
    program.launches = [Recorded(Rule(inputs, outputs, backward, waits), program.steps, program.work)]
    program()


@dataclass(eq=False)
class Entry:
    """A launch or a rule. A field's version is the number of the entry that wrote it, or -1 before any did."""

    recorded: Recorded
    reads: dict[Buffer, int] = field(default_factory=dict)
    writes: dict[Buffer, frozenset[int]] = field(default_factory=dict)  # the components
    keeps: dict[Buffer, int] = field(default_factory=dict)  # versions of which it overwrites only a part


class Tape:
    """The entries of a program, and the versions that the fields hold while its gradient is recorded."""

    def __init__(self, program: Program) -> None:
        if sum(len(recorded.steps) for recorded in program.launches) != len(program.steps):
            raise KernelError("the program has steps that are not kernels: wrap those in with_rule")
        self.device, self.entries = program.device, []
        self.final: dict[Buffer, int] = {}
        self.held: dict[Buffer, int] = {}
        for version, recorded in enumerate(program.launches):
            entry, read = Entry(recorded), _read_by(recorded)
            entry.reads = {buffer: self.final.get(buffer, -1) for buffer in read}
            for buffer, components, everywhere in _written_by(recorded):
                entry.writes[buffer] = components
                if buffer in self.final and not (everywhere and len(components) == buffer.element.components):
                    entry.keeps[buffer] = self.final[buffer]
                self.final[buffer] = version
            self.entries.append(entry)

    def varying(self, inputs: Iterable[Buffer]) -> list[set[Buffer]]:
        """For each entry, the fields that depend on `inputs` when it starts."""
        found = [set(inputs)]
        if not found[0].isdisjoint(self.final):
            raise KernelError("the program overwrites a field in which it is to be differentiated: work on a copy")
        for entry in self.entries:
            now = found[-1] - (entry.writes.keys() - entry.keeps.keys())
            found.append(now if found[-1].isdisjoint(entry.reads) else now | entry.writes.keys())
        return found

    def restore(self, versions: dict[Buffer, int]) -> None:
        """Launch again what brings the fields to these versions."""
        stack = [(versions, -1, 0)]  # what is needed, the entry to launch then, and how often that was tried
        while stack:
            needed, launched, tries = stack.pop()
            wrong = sorted({version for buffer, version in needed.items() if self.held.get(buffer, -1) != version})
            if wrong and (wrong[0] < 0 or tries > 2 * len(needed)):
                raise KernelError("the program overwrites values that its gradient needs: write to another field")
            if wrong:
                entry = self.entries[wrong[0]]
                stack += [(needed, launched, tries + 1), (entry.keeps | entry.reads, wrong[0], 0)]
            elif launched >= 0:
                self._launch(self.entries[launched].recorded)
                self.held |= dict.fromkeys(self.entries[launched].writes, launched)

    def _launch(self, recorded: Recorded) -> None:
        program = Program(self.device)
        program.launches, program.steps, program.work = [recorded], recorded.steps, recorded.work
        program()


def _read_by(recorded: Recorded) -> Iterable[Buffer]:
    launch = recorded.launch
    if isinstance(launch, Rule):
        return launch.inputs
    return [launch.buffers[access.slot] for access in launch.trace.loads]


def _written_by(recorded: Recorded) -> list[tuple[Buffer, frozenset[int], bool]]:
    """Each field, its components, and whether they are written at all its sites and columns."""
    launch = recorded.launch
    if isinstance(launch, Rule):
        return [(buffer, frozenset(range(buffer.element.components)), True) for buffer in launch.outputs]
    parts = [node.attr for node in launch.trace.nodes if node.op in ("store", "sum")]
    return [
        (
            buffer,
            frozenset(component for written, component in parts if written == slot),
            buffer.columns <= launch.trace.columns and buffer.sites.count <= launch.sites.count,
        )
        for slot, buffer in enumerate(launch.buffers)
        if slot in launch.trace.written or slot in launch.trace.summed
    ]
