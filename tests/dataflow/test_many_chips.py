"""Messages between chips, work on hosts, and what a signal costs."""

import json

import numpy as np
import pytest

from quarkstream import InputError
from quarkstream.dataflow import Conditions, Deadlock, Fault, Overflow, Program, Race, UnwrittenRead, load_machine
from quarkstream.dataflow.machine import machine_from_table
from quarkstream.dataflow.network.flows import finish_times

CHIPS = ["sunway", "maia200"]


def changed(name, **sections):
    table = load_machine(name).table
    return machine_from_table(table | {key: table[key] | values for key, values in sections.items()}, name)


def stream(machine, pairs, size, **options):
    """One message for each pair of chips. The run, and when each arrived."""
    program, data = Program(machine, chips=1 + np.max(pairs), **options), np.arange(size // 4, dtype=np.int32)
    arrivals, targets = [], []
    for a, b in ((program.chips[a], program.chips[b]) for a, b in pairs):
        arrivals.append(b.semaphore())
        targets.append(b.memory.alloc(data.shape, "int32"))
        a.messengers[0].send(a.memory.array(data), b.messengers[0])
        b.messengers[0].receive(targets[-1], a.messengers[0], signal=arrivals[-1])
    run = program.run()
    assert all(np.array_equal(target.read(), data) for target in targets)
    return run, [run.seconds_until(arrived >= 1) for arrived in arrivals]


@pytest.mark.parametrize(
    ("name", "peer", "variant", "microseconds"),
    [("maia200", 4, None, 4), ("maia200", 1, None, 1.8), ("sunway", 1, None, 2), ("sunway", 1, "ethernet", 10.1)],
)
def test_a_small_message_takes_the_networks_latency(name, peer, variant, microseconds):
    assert stream(name, [(0, peer)], 64, network=variant)[0].seconds * 1e6 == pytest.approx(microseconds, rel=0.03)


@pytest.mark.parametrize("pairs", [[(0, 1)], [(0, 48)], [(4, 0), (8, 0), (12, 0)]])
def test_large_messages_agree_with_the_flow_level(pairs):
    run, _ = stream("maia200", pairs, 2**22)
    assert run.seconds == pytest.approx(finish_times(Program("maia200").network, *zip(*pairs), 2**22).max(), rel=0.1)


def test_sunways_memory_is_slower_than_its_link():
    run, _ = stream("sunway", [(0, 1)], 2**23)
    assert run.bound == "memory" and 44e9 < 2**23 / run.seconds < 51.2e9


def test_lost_packets_cost_time_and_no_data():
    clean, lossy = (stream("maia200", [(0, 4)], 2**20, conditions=Conditions(loss))[0] for loss in (0, 0.1))
    assert lossy.network.resent > clean.network.resent == 0 and lossy.seconds > 2 * clean.seconds


def test_pauses_bound_the_buffers_and_hold_up_a_bystander():
    """Twelve chips flood chip 0. One of them also sends to an idle chip, behind its paused packets."""
    pairs = [*((source, 0) for source in range(4, 16)), (4, 16)]
    (paused, (*flood, victim)), (free, (*free_flood, bystander)) = (
        stream(changed("maia200", network={"pause_bytes": limit}), pairs, 2**21) for limit in (2**14, 2**30)
    )
    assert paused.network.pauses > free.network.pauses == paused.network.lost == 0
    in_flight = 2 * 1e-6 * 50e9 + 3 * 4218  # while the pause frame travels
    assert paused.network.fullest_buffer_bytes < 2**14 + in_flight < free.network.fullest_buffer_bytes
    assert victim > bystander and max(flood) == pytest.approx(max(free_flood), rel=0.1)


def test_a_busy_receiver_pauses_the_link():
    def message(busy):
        program = Program("sunway", chips=2)
        (a, b), arrived = program.chips, program.chips[1].semaphore()
        data = b.memory.alloc(2**17).assume_written()
        for core in b.groups[0] * busy:
            core.get(core.alloc(2**17), data)
        a.hosts[0].write(b.memory.alloc(2**21), a.memory.alloc(2**21).assume_written(), arrived=arrived)
        run = program.run()
        return run.seconds_until(arrived >= 1), run.network.pauses

    (idle, no_pauses), (busy, pauses) = message(False), message(True)
    assert pauses > no_pauses == 0 and busy - idle == pytest.approx(64 * 2**17 / 48e9, rel=0.05)


def test_chips_that_pass_packets_on_can_pause_each_other_for_ever():
    table = load_machine("maia200").table
    ring = {"torus": [8], "cable_link_gigabytes_per_second": 50, "cable_microseconds": 1, "pause_bytes": 8192}
    with pytest.raises(Deadlock, match="links are paused"):
        stream(machine_from_table(table | {"network": ring}, "ring"), [(a, (a + 3) % 8) for a in range(8)], 2**21)


def test_a_broadcast_crosses_the_network_once():
    program = Program("maia200", chips=2)
    (a, b), values = program.chips, np.arange(4096.0, dtype=np.float32)
    inboxes, arrived = [core.alloc(4096, "fp32") for core in b.cores], b.semaphore()
    a.cores[0].broadcast(inboxes, a.memory.array(values), arrived=arrived)
    for core, inbox in zip(b.cores, inboxes):
        core.vector(inbox, np.negative, inbox, wait=arrived >= 1)
    run = program.run()
    assert run.network.bytes == values.nbytes and all(np.array_equal(inbox.read(), -values) for inbox in inboxes)


def test_pieces_are_gathered_and_scattered():
    program = Program("maia200", chips=2)
    (a, b), values = program.chips, np.arange(24).reshape(4, 6)
    source, target = a.memory.array(values), b.memory.alloc((2, 7), "int64")
    a.cores[0].send([source[:, :2], source[3]], b.cores[5])
    b.cores[5].receive([target[1], target[0]], a.cores[0])
    program.run()
    assert target.read()[::-1].ravel().tolist() == [*values[:, :2].ravel(), *values[3]]


def producer_and_consumer(name, forget=None):
    """Chip 0 streams rows through one inbox on chip 1, which gives a credit for each that it has used."""
    program = Program(name, chips=2)
    a, b = program.chips
    rows, inbox, out = a.memory.array(np.arange(24.0).reshape(3, 8)), *(b.memory.alloc(s, "fp64") for s in (8, (3, 8)))
    credits, arrived, used = a.semaphore("credits"), b.semaphore("arrived"), b.semaphore("used")
    for turn in range(3):
        a.messengers[0].write(inbox, rows[turn], wait=credits >= turn * (forget != "credit"), arrived=arrived)
        b.hosts[0].vector(out[turn], np.square, inbox, wait=arrived >= (turn + 1) * (forget != "wait"), signal=used)
        if forget != "increment":
            b.messengers[0].increment(credits, wait=used >= turn + 1)
    return program.run(), out.read()


@pytest.mark.parametrize("name", CHIPS)
def test_faults_across_chips_name_both(name, tmp_path):
    run, out = producer_and_consumer(name)
    assert np.array_equal(out.ravel(), np.arange(24) ** 2)
    run.write_trace(tmp_path / "trace.json")
    assert "host 0 of chip 1" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))
    for forgotten, fault in {"credit": Race, "wait": Race, "increment": Deadlock}.items():
        with pytest.raises(fault, match="of chip 0") as caught:
            producer_and_consumer(name, forgotten)
        assert {line.file for line in caught.value.lines} == {__file__}


@pytest.fixture(params=CHIPS)
def pair(request):
    program = Program(request.param, chips=2)
    ends = [(chip.messengers[0], chip.memory.alloc(64).assume_written(), chip.semaphore()) for chip in program.chips]
    return program, *ends


def test_an_increment_may_overtake_a_write(pair):
    program, (a, x, _), (_, y, flag) = pair
    a.write(y, x)
    a.increment(flag)
    program.chips[1].hosts[0].vector(y, np.negative, y, wait=flag >= 1)
    with pytest.raises(Race):
        program.run()


def test_a_race_on_a_receive_names_the_receive(pair):
    program, (a, x, _), (b, y, _) = pair
    a.send(x, b)
    b.receive(y, a)
    program.chips[1].hosts[0].vector(y, np.negative, y)
    with pytest.raises(Race, match=r"receive on .* of chip 1 writes(.|\n)*b\.receive\(y, a\)"):
        program.run()


def test_sends_that_wait_for_each_other_deadlock(pair):
    program, *ends = pair
    for (me, data, sent), (peer, _, _) in (ends, ends[::-1]):
        me.send(data[:32], peer, signal=sent)
        me.receive(data[32:], peer, wait=sent >= 1)
    with pytest.raises(Deadlock, match=r"of chip 0(.|\n)*of chip 1"):
        program.time()


def test_mistaken_messages_are_named(pair):
    program, (a, x, mine), (b, y, theirs) = pair
    for fault, text, mistake in [
        (Fault, "semaphore of chip 0", lambda: a.sync(wait=theirs >= 1)),
        (Fault, "semaphore of chip 0", lambda: a.sync(signal=theirs)),
        (Fault, "semaphore of chip 1", lambda: a.write(y, x, arrived=mine)),
        (Fault, "own chip", lambda: a.write(x[:4], x[4:8])),
        (Fault, "region on chip 0", lambda: a.send(y, b)),
        (Fault, "core or a host", lambda: a.send(x, 1)),
        (Fault, "not a region", lambda: a.write(np.zeros(64), x)),
        (Fault, "only by write", lambda: program.cores[0].get(program.cores[0].alloc(64), y)),
        (Overflow, "64 bytes", lambda: a.write(y[:32], x)),
    ]:
        with pytest.raises(fault, match=text):
            mistake()
    assert len(program) == 0
    a.send(program.memory.alloc(64), b)
    with pytest.raises(Deadlock, match="receives nothing more"):
        program.run()
    b.receive(y, a)
    with pytest.raises(UnwrittenRead):
        program.run()


def test_only_sunways_mpes_reach_the_network():
    program = Program("sunway", chips=2)
    with pytest.raises(Fault, match="only hosts"):
        program.cores[0].increment(program.chips[1].semaphore())
    with pytest.raises(InputError, match="6,144"):
        Program("maia200", chips=7000)


def test_a_program_can_branch_on_its_values(pair):
    program, (a, x, _), (b, y, arrived) = pair
    x.write(1)
    host, turns = program.chips[1].hosts[0], 0
    a.write(y, x, arrived=arrived)
    while y.read()[0] < 20:
        host.vector(y, lambda v: 2 * v, y, wait=arrived >= 1)
        program.catch_up()
        turns += 1
    assert program.run().seconds > 0 and (turns, y.read()[0]) == (5, 32)
    b.sync(wait=arrived >= 2)
    with pytest.raises(Fault, match="cannot catch up"):
        program.catch_up()


def test_an_mpe_works_at_its_roofline():
    def seconds(flops):
        program = Program("sunway")
        x = program.memory.array(np.ones(2**17))
        program.hosts[0].vector(x, np.exp, x, flops=flops)
        return program.run().seconds

    assert [seconds(0), seconds(1e9)] == pytest.approx([2**21 / 10e9, 1 / 16.8], rel=0.01)


def half_round_trip(peer):
    program = Program("sunway")
    there, back = program.semaphore(), program.semaphore()
    for turn in range(100):
        program.cores[0].sync(wait=back >= turn, signal=there)
        [*program.cores, *program.hosts][peer].sync(wait=there >= turn + 1, signal=back)
    return program.run().cycles / 200


def test_a_signal_between_cpes_costs_a_message():
    """Half a ping-pong by RMA was measured as 98 cycles in a cluster, and 123 from corner to corner."""
    own, near, corner, mpe, next_group, opposite = map(half_round_trip, (0, 1, 63, 384, 64, 200))
    assert [near - own, corner - own] == pytest.approx([98, 123], rel=0.02)
    assert 0 < own < corner < mpe < next_group < opposite


def test_a_barrier_costs_more_the_farther_it_reaches():
    def barrier(cores):
        program = Program("sunway")
        met = program.semaphore()
        for core in program.cores[:cores]:
            core.sync(signal=met)
            core.sync(wait=met >= cores)
        return program.run().cycles

    assert 98 < barrier(8) < barrier(64) < 200 < barrier(384)
