"""Planted and random faults, judged by a brute-force model that shares no code with the checker."""

import random
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from quarkstream.dataflow import Deadlock, Program, Race, UnwrittenRead, ordering
from quarkstream.dataflow.machine import load_machine, machine_from_table


def small(name):
    table = load_machine(name).table
    return machine_from_table(table | {"chip": table["chip"] | {"groups": 1, "rows": 1, "columns": 3}}, name)


MACHINES = {name: small(name) for name in ("sunway", "maia200")}
CELLS = 16  # of four bytes, in each memory


@dataclass
class Step:
    """A place is (a core or "input" or "output", first cell, cells)."""

    core: int
    kind: str
    target: tuple
    source: tuple
    waits: list = field(default_factory=list)
    signals: list = field(default_factory=list)
    blocking: bool = False


def cells(place):
    return {(place[0], cell) for cell in range(place[1], place[1] + place[2])}


def judge(steps, one_queue, filled):
    """The fault that the program has, if any."""

    def started(held):
        order, counts, moved = [], {}, True
        while moved:
            moved, blocked = False, set()
            for index, step in enumerate(steps):
                queue = step.core if one_queue else (step.core, step.kind)
                if index not in order and queue not in blocked and all(counts.get(s, 0) >= n for s, n in step.waits):
                    order.append(index)
                    moved = True
                    for semaphore in step.signals * (index != held):
                        counts[semaphore] = counts.get(semaphore, 0) + 1
                if index not in order or (index == held and (step.blocking or step.kind == "vector")):
                    blocked.add(queue)
        return order

    order = started(None)
    if len(order) < len(steps):
        return Deadlock
    free = [set(started(index)) for index in range(len(steps))]
    for i, a in enumerate(steps):
        for j, b in enumerate(steps):
            if i != j and j in free[i] and i in free[j] and cells(a.target) & (cells(b.target) | cells(b.source)):
                return Race
    written = {(memory, cell) for memory in filled for cell in range(CELLS)}
    for index in order:
        if not cells(steps[index].source) <= written:
            return UnwrittenRead
        written |= cells(steps[index].target)
    return None


def simulate(steps, machine, filled):
    program = Program(machine)
    memories = {"input": program.memory, "output": program.memory} | {c.id: c.scratchpad for c in program.cores}
    arrays = {
        name: memory.array(np.arange(CELLS), "fp32") if name in filled else memory.alloc(CELLS, "fp32")
        for name, memory in memories.items()
    }
    names = {name for step in steps for name in (*step.signals, *(name for name, _ in step.waits))}
    semaphores = {name: program.semaphore(str(name)) for name in names}
    for step in steps:
        core = program.cores[step.core]
        target, source = (arrays[name][first : first + count] for name, first, count in (step.target, step.source))
        sync = {"wait": [semaphores[s] >= n for s, n in step.waits], "signal": [semaphores[s] for s in step.signals]}
        if step.kind == "vector":
            core.vector(target, np.negative, source, **sync)
        else:
            getattr(core, step.kind)(target, source, blocking=step.blocking, **sync)
    try:
        program.run()
    except (Deadlock, Race, UnwrittenRead) as fault:
        assert fault.lines and all(line.file == __file__ for line in fault.lines)
        return type(fault), None
    return None, arrays["output"].read()


def pipeline(rng):
    """Tiles pass through `depth` buffers on each of a chain of cores, each of which negates them."""
    cores, depth, size = rng.randint(1, 3), rng.randint(1, 3), rng.randint(1, 2)
    steps, tiles = [], rng.randint(3, 6)
    for tile in range(tiles):
        slot, turn = tile % depth, tile // depth
        source, emptied = ("input", tile * size, size), []
        for core in range(cores):
            inbox, outbox = (core, slot * size, size), (core, 8 + slot * size, size)
            waits = [(("done", core), tile - depth + 1), *[(("done", core - 1), tile + 1)] * (core > 0)]
            steps.append(Step(core, "copy" if core else "get", inbox, source, waits, [("full", core, slot), *emptied]))
            waits = [(("full", core, slot), turn + 1), (("empty", core, slot), turn)]
            steps.append(Step(core, "vector", outbox, inbox, waits, [("done", core)]))
            source, emptied = outbox, [("empty", core, slot)]
        steps.append(Step(core, "put", ("output", tile * size, size), source, [(("done", core), tile + 1)], emptied))
    return steps, (-1) ** cores * np.arange(tiles * size)


def mutants(steps):
    for index, step in enumerate(steps):
        for name in ("waits", "signals"):
            for dropped in getattr(step, name):
                rest = [item for item in getattr(step, name) if item is not dropped]
                yield [*steps[:index], replace(step, **{name: rest}), *steps[index + 1 :]]


@pytest.mark.parametrize("name", MACHINES)
def test_every_missing_wait_or_signal_that_matters_is_reported(name):
    rng, machine, verdicts = random.Random(1), MACHINES[name], []
    for _ in range(6):
        steps, expected = pipeline(rng)
        for program in (steps, *mutants(steps)):
            fault, output = simulate(program, machine, ["input"])
            assert fault == judge(program, machine.chip.cores.one_queue, ["input"])
            assert fault is None or program is not steps
            assert fault or np.array_equal(output[: len(expected)], expected)
            verdicts.append(fault)
    assert min(map(verdicts.count, (Race, Deadlock, None))) > 30


def random_program(rng):
    """Semaphores are shared and over-signalled, which is where vector clocks go wrong."""
    steps, counts = [], [0, 0, 0]
    for _ in range(rng.randint(2, 7)):
        core, kind, size = rng.randrange(3), rng.choice(["get", "put", "copy", "vector"]), rng.randint(1, 2)
        ends = {
            "get": (core, "output"),
            "put": ("output", core),
            "copy": ((core + 1) % 3, core),
            "vector": (core, core),
        }
        target, source = ((memory, rng.randrange(3), size) for memory in ends[kind])
        waits = [
            (s, counts[s] + rng.choice([0] * 20 + [-1] * 6 + [1])) for s in rng.sample(range(3), rng.randint(1, 2))
        ]
        signals = rng.sample(range(3), rng.randint(1, 2))
        for semaphore in signals:
            counts[semaphore] += 1
        steps.append(Step(core, kind, target, source, waits, signals, rng.random() < 0.2))
    return steps


@pytest.mark.parametrize("name", MACHINES)
def test_random_programs_get_the_verdict_of_brute_force(name):
    rng, machine, verdicts = random.Random(2), MACHINES[name], []
    for _ in range(500):
        steps, filled = random_program(rng), ["output", 0, 1, *[2] * (rng.random() < 0.7)]
        verdicts.append(simulate(steps, machine, filled)[0])
        assert verdicts[-1] == judge(steps, machine.chip.cores.one_queue, filled)
    assert min(map(verdicts.count, (Race, Deadlock, UnwrittenRead, None))) > 10


def random_messages(rng):
    """Each "core" is a chip, with two semaphores. A write raises one of its own chip's and one of its target's."""
    steps, counts = [], {}
    for _ in range(rng.randint(2, 8)):
        chip, kind = rng.randrange(3), rng.choice(["write", "vector"])
        goal = (chip + rng.randint(1, 2)) % 3 if kind == "write" else chip
        waits = [(s, counts.get(s, 0) + rng.choice([0] * 30 + [-1] * 6 + [1])) for s in ((chip, 0), (chip, 1))]
        signals = [(chip, rng.randrange(2)), (goal, rng.randrange(2))]
        for semaphore in signals:
            counts[semaphore] = counts.get(semaphore, 0) + 1
        steps.append(Step(chip, kind, (goal, rng.randrange(3), 1), (chip, rng.randrange(3), 1), waits, signals))
    return steps


def test_random_programs_over_chips_get_the_verdict_of_brute_force():
    rng, verdicts = random.Random(3), []
    for _ in range(400):
        steps, program = random_messages(rng), Program(MACHINES["maia200"], chips=3)
        arrays = [chip.cores[0].alloc(CELLS, "fp32").assume_written() for chip in program.chips]
        semaphores = {(chip.id, number): chip.semaphore() for chip in program.chips for number in range(2)}
        for step in steps:
            core, signals = program.chips[step.core].cores[0], [semaphores[s] for s in step.signals]
            target, source = (arrays[chip][first : first + 1] for chip, first, _ in (step.target, step.source))
            wait = [semaphores[s] >= n for s, n in step.waits]
            if step.kind == "write":
                core.write(target, source, wait, *signals)
            else:
                core.vector(target, np.negative, source, wait=wait, signal=signals)
        try:
            verdicts.append(program.run() and None)
        except (Deadlock, Race) as fault:
            verdicts.append(type(fault))
        assert verdicts[-1] == judge(steps, False, [0, 1, 2])
    assert min(map(verdicts.count, (Race, Deadlock, None))) > 30


def ring(rounds):
    """Each core passes a cell to the next, and all count their copies on one semaphore, which is their barrier."""
    return [
        Step(core, "copy", ((core + 1) % 3, turn % 2, 1), (core, 1 - turn % 2, 1), [("all", 3 * turn)], ["all"])
        for turn in range(rounds)
        for core in range(3)
    ]


def test_a_barrier_of_transfers_is_judged_in_a_fixed_number_of_passes(monkeypatch):
    machine, passes, run = MACHINES["sunway"], [], ordering._Ordering.run
    for program in mutants(ring(4)):
        assert simulate(program, machine, ["output", 0, 1, 2])[0] == judge(program, True, ["output", 0, 1, 2])
    monkeypatch.setattr(ordering._Ordering, "run", lambda *arguments, **held: passes.append(run(*arguments, **held)))
    assert simulate(ring(100), machine, [0, 1, 2])[0] is None and len(passes) < 10
