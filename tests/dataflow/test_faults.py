"""Each fault names the line of this file that caused it."""

import linecache

import numpy as np
import pytest

from quarkstream import InputError
from quarkstream.dataflow import Deadlock, Fault, Misalignment, Overflow, Program, Race, UnwrittenRead, processor


@pytest.fixture
def chip():
    program = Program("sunway")
    return program, program.cores[0], program.memory.array(np.ones((8, 256), np.uint8), name="data")


def blamed(caught):
    assert all(line.file == __file__ for line in caught.value.lines)
    return [linecache.getline(*line).strip() for line in caught.value.lines]


def test_a_race_is_reported_even_where_timing_hides_it(chip):
    program, cpe, data = chip
    near, other = cpe.alloc(256, name="tile"), cpe.alloc(256)
    cpe.get(near, data[0])
    cpe.vector(other, lambda: 0, flops=10**6)
    cpe.put(data[1], near)
    with pytest.raises(Race, match=r"timing hid it(.|\n)*writes tile \(bytes 0:256\)") as caught:
        program.run()
    assert blamed(caught) == ["cpe.get(near, data[0])", "cpe.put(data[1], near)"]


@pytest.mark.parametrize(("width", "races"), [(128, False), (132, True)])
def test_interleaved_strided_writes_race_only_if_they_overlap(chip, width, races):
    program, _, data = chip
    for cpe, columns in zip(program.cores, (slice(width), slice(128, None))):
        cpe.put(data[:, columns], cpe.scratchpad.array(np.full(data[:, columns].shape, 2 + cpe.id, np.uint8)))
    if races:
        with pytest.raises(Race):
            program.run()
    else:
        program.run()
        assert (data.read() == np.repeat([2, 3], 128)).all()


def test_a_cycle_of_waits(chip):
    program, cpe, _ = chip
    mine, theirs = program.semaphore("mine"), program.semaphore("theirs")
    cpe.sync(wait=theirs >= 1, signal=mine)
    program.cores[5].sync(wait=mine >= 1, signal=theirs)
    with pytest.raises(
        Deadlock, match=r"core 0 waits for theirs >= 1, which is 0(.|\n)*core 5 waits for mine"
    ) as caught:
        program.time()
    assert blamed(caught) == [
        "cpe.sync(wait=theirs >= 1, signal=mine)",
        "program.cores[5].sync(wait=mine >= 1, signal=theirs)",
    ]


def test_a_wait_for_more_than_is_ever_signalled(chip):
    program, cpe, data = chip
    reply = program.semaphore("reply")
    cpe.get(cpe.alloc(256), data[0], signal=reply)
    cpe.sync(wait=reply >= 2)
    with pytest.raises(Deadlock, match="bring it only to 1") as caught:
        program.run()
    assert blamed(caught) == ["cpe.sync(wait=reply >= 2)"]


def test_a_read_of_partly_written_memory(chip):
    program, cpe, data = chip
    near = cpe.alloc(256)
    cpe.get(near[:252], data[0, :252], blocking=True)
    cpe.put(data[1], near)
    with pytest.raises(UnwrittenRead) as caught:
        program.run()
    assert blamed(caught) == ["cpe.put(data[1], near)"]
    near[252:].write(7)
    program.run()
    assert data[1].read().tolist() == [1] * 252 + [7] * 4


ILLEGAL = [
    (Overflow, "262,144 free", lambda p, c, d: c.alloc(2**18 + 1)),
    (Overflow, "main memory 0", lambda p, c, d: p.memory.alloc(16 * 10**9)),
    (Overflow, "leaves an axis", lambda p, c, d: c.alloc(256)[128:260]),
    (Overflow, "has 128 bytes", lambda p, c, d: c.get(c.alloc(128), d[0])),
    (Misalignment, "multiples of 4", lambda p, c, d: c.get(c.alloc(64), d[0, 2:66])),
    (Misalignment, "multiples of 4", lambda p, c, d: c.put(d[0, :6], c.alloc(6))),
    (Misalignment, "inside a byte", lambda p, c, d: c.alloc(8, "fp4")[1:3]),
    (Fault, "is strided", lambda p, c, d: c.get(c.alloc((2, 256))[:, :128], d[0])),
    (Fault, "cannot reach", lambda p, c, d: c.get(p.cores[1].alloc(256), d[0])),
    (Fault, "towards the cores", lambda p, c, d: c.get(d[0], c.alloc(256))),
    (Fault, "inside its group", lambda p, c, d: c.copy(p.cores[64].alloc(8), c.alloc(8))),
    (Fault, "within its row", lambda p, c, d: c.multicast([p.cores[n].alloc(8) for n in (1, 8)], c.alloc(8))),
    (Fault, "own scratchpad", lambda p, c, d: c.vector(c.alloc(256), np.copy, d[0])),
    (Fault, "no bf16", lambda p, c, d: c.vector(c.alloc(8, "bf16"), np.copy, c.alloc(8, "bf16"))),
    (Fault, "matmul needs", lambda p, c, d: c.matmul(*(c.alloc((8, 4), "fp64") for _ in range(3)))),
    (Fault, "at most two", lambda p, c, d: c.sync(wait=[p.semaphore() >= 0] * 3)),
    (Fault, "at most two", lambda p, c, d: c.sync(signal=[p.semaphore()] * 3)),
    (Fault, "at most two", lambda p, c, d: c.sync(wait=p.semaphore())),
    (Fault, "of this program", lambda p, c, d: c.sync(signal=Program("maia200").semaphore())),
    (Fault, "another program", lambda p, c, d: c.get(c.alloc(8), Program("maia200").memory.alloc(8))),
    (Fault, "failed", lambda p, c, d: (c.vector(c.alloc(8), lambda: np.ones(3)), p.run())),
]


@pytest.mark.parametrize(("kind", "message", "act"), ILLEGAL)
def test_illegal_instructions(chip, kind, message, act):
    with pytest.raises(kind, match=message) as caught:
        act(*chip)
    assert [line.number for line in caught.value.lines] == [act.__code__.co_firstlineno] and blamed(caught)


def test_a_runaway_program_is_stopped(chip, monkeypatch):
    monkeypatch.setattr(processor, "MAX_INSTRUCTIONS", 100)
    with pytest.raises(InputError, match="at most 100 instructions"):
        for _ in range(101):
            chip[1].sync()


def test_an_empty_program_takes_no_time(chip):
    assert chip[0].run().summary()["cycles"] == 0
