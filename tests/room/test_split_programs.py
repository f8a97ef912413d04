"""Lattice solves that are split over simulated chips."""

import numpy as np
import pytest

import quarkstream as qs
from quarkstream.dataflow import Deadlock, Race, load_machine, messages
from quarkstream.dataflow.machine import machine_from_table
from quarkstream.room.programs.split import run_split


def small(name, **network):
    """Few cores make short programs."""
    table = load_machine(name).table
    changes = {"chip": table["chip"] | {"groups": 2, "rows": 1, "columns": 2}, "network": table["network"] | network}
    return machine_from_table(table | changes, name)


def operator(device):
    return qs.WilsonClover(qs.random_gauge(qs.Lattice((4, 4, 4, 8), device), 0.2, seed=1), mass=0.1, csw=1.2)


def solve(device, solver):
    D = operator(device)
    return D.solve(qs.point_source(D.lattice, (1, 2, 3, 5), spin=2, colour=1), 1e-12, solver=solver).to_numpy(
        whole=True
    )


@qs.Kernel
def differences(x, out, v):
    out[x] = v[x.step(3, 1)] - 2 * v[x.step(3, -1)]


VALUES = np.random.default_rng(0).normal(size=(8, 4, 4, 4, 24))


def stencil(device):
    v = qs.Field.from_numpy(VALUES, device)
    qs.world().mark("ready")
    differences(out := v.like(), v)
    return out.to_numpy(whole=True)


@pytest.mark.parametrize(
    ("name", "chips", "solver"),
    [("maia200", 2, "multigrid"), pytest.param("sunway", (1, 1, 2, 2), "cg", marks=pytest.mark.slow)],
)
def test_a_split_solve_gives_the_cpus_solution(name, chips, solver):
    found, expected = run_split(small(name), chips, lambda device: solve(device, solver)), solve("cpu", "cg")
    for result in found.results:
        np.testing.assert_allclose(result, expected, atol=1e-11)
    assert found.run.network.messages > 100


def test_halos_come_through_the_programs_messages(monkeypatch):
    def on_chips():
        return run_split(small("sunway"), 2, stencil).results[0]

    expected, carry = np.roll(VALUES, -1, 0) - 2 * np.roll(VALUES, 1, 0), messages._carry
    np.testing.assert_allclose(on_chips(), expected, atol=1e-13)

    def lose_halos(sources, targets):
        carry(sources, targets)
        if targets[0].allocation.name == "halo space":
            targets[0].raw[...] = 0

    monkeypatch.setattr(messages, "_carry", lose_halos)
    assert not np.allclose(on_chips(), expected, atol=0.01)


def test_a_slow_network_shows_and_runs_repeat_exactly():
    fast, again, slow = (run_split(small("sunway"), 2, stencil, network) for network in (None, None, "ethernet"))
    assert fast.run.seconds == again.run.seconds > fast.marks["ready"] > 0
    assert slow.run.seconds > slow.run.network.bytes / 2 / 1.25e9 and slow.run.seconds > 2 * fast.run.seconds


def test_a_kernel_that_does_not_wait_for_its_halo_races():
    def work(device):
        ranks, sites = qs.world(), qs.devices.Sites(device, 16)
        outgoing, incoming = (qs.devices.Buffer.wrap(sites, qs.kernel.storage.REAL, np.ones(16)) for _ in range(2))
        wait = ranks.post([(1 - ranks.rank, outgoing.data)], [(1 - ranks.rank, incoming.data)])
        qs.lattice.blas.clear(incoming)
        wait()

    with pytest.raises(Race, match="launch of clear on core 0 of chip"):
        run_split(small("maia200"), 2, work)


def test_chips_that_disagree_or_fail_end_the_run():
    with pytest.raises(Deadlock, match="chip 0 has reached its end, but chip 1 an allreduce"):
        run_split("maia200", 3, lambda _: qs.world().rank and qs.world().sum(1.0))
    with pytest.raises(ZeroDivisionError):
        run_split("maia200", 3, lambda _: qs.world().sum(1 / (qs.world().rank - 1)))
    assert run_split("sunway", 3, lambda _: qs.world().sum(qs.world().rank + 0.5j)).results == [3 + 1.5j] * 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--solver lu", "one of bicgstab"),
        ("--chips 7", "cannot be split"),
        ("--chips 0", "chips"),
        ("--dims 64,64,64,64", "scaling"),
        ("--chips 999", "256"),
    ],
)
def test_the_command_refuses_bad_options(cli, options, cause):
    assert cause in cli("simulate", "sunway", "solve", *options.split(), fails=True)


def test_a_split_lattice_is_refused_after_its_run():
    lattice = run_split("maia200", 2, lambda device: qs.Lattice((4, 4, 4, 4), device)).results[0]
    with pytest.raises(qs.InputError, match="only inside"):
        lattice.ranks.sum(1.0)
