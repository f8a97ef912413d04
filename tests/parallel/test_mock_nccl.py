"""The protocol of NCCL's transport, without a card."""

import numpy as np
import pytest
import threaded
from features import DIMS, compute
from mock_nccl import GraphingCpu, MockCuda
from oracle import error
from threaded import on_ranks

import quarkstream as qs
from quarkstream.devices import Kernel, Scalars
from quarkstream.lattice import nccl


@pytest.fixture
def cuda(monkeypatch):
    mock = MockCuda()
    monkeypatch.setattr(nccl, "_cuda", lambda _: mock)
    monkeypatch.setattr(nccl, "_card", lambda _: object())
    monkeypatch.setattr(threaded, "PATIENCE", 30)
    return mock


@Kernel
def advance(x, out, field, total):
    out[x] = field[x.step(3)]
    total.accumulate(field[x])


def test_ranks_with_unequal_launches_capture_together(cuda):
    device, values = GraphingCpu(), np.random.default_rng(0).normal(size=DIMS[::-1])

    def work():
        a = qs.Field.from_numpy(values, device)
        b, total = a.like(), Scalars(device)
        with device.record() as program:
            advance(b, a, total)
            for _ in range(20 * qs.world().rank):
                device.submit(lambda: None)
            advance(a, b, total)
        for _ in range(13):
            program()
        return a.to_numpy(), total.get()[0], a.lattice.halos.transport.name

    for result, total, transport in on_ranks(3, work):
        assert np.array_equal(result, np.roll(values, -26, 0))
        assert (total, transport) == (pytest.approx(values.sum()), "NCCL")
    assert cuda.counts["in graphs"] > cuda.counts["direct"]


def test_multishift_on_three_unequal_ranks(cuda, tmp_path):
    device = GraphingCpu()
    expected = compute("multishift", tmp_path, device)
    for result in on_ranks(3, lambda: compute("multishift", tmp_path, device)):
        assert error(result, expected) < 1e-10
    assert cuda.counts["in graphs"] > 0


@pytest.mark.parametrize("broken", [0, 2, "address"])
def test_all_ranks_turn_to_mpi_if_one_cannot_start_nccl(cuda, capsys, broken):
    def refuse():
        raise RuntimeError("NCCL_ERROR_SYSTEM_ERROR")

    cuda.broken = broken
    if broken == "address":
        cuda.get_unique_id = refuse

    def work():
        field = qs.Field.from_numpy(np.ones(DIMS[::-1]), "cpu")
        return field.norm2()[0], field.lattice.halos.transport.name

    assert on_ranks(3, work) == [(np.prod(DIMS), "MPI")] * 3
    warning = capsys.readouterr().err
    assert warning.count("\n") == 1 and "NCCL_ERROR_SYSTEM_ERROR" in warning
