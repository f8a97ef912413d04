"""Spilling, reading again, storing early and running in stages on the CPU change no result."""

import numpy as np
import oracle
import pytest

import quarkstream as qs
from quarkstream.devices import Buffer, Sites
from quarkstream.devices.cpu import stages
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.kernel.algebra import where
from quarkstream.kernel.storage import REAL

SHAPE, SIZE = (6, 2, 4, 6), 9


def random_program(seed, own, neighbour, common):
    """New values for `own`, which it reads too, and a total. It works on symbols and on arrays."""
    random, values = np.random.default_rng(seed), [*own, *neighbour, *common]
    for _ in range(60):
        a, b, c = (values[i] for i in random.integers(len(values), size=3))
        values.append([a * b * 0.25 - c, a - b * 0.5, -a, abs(a) - c][random.integers(4)])
    return [values[i] for i in random.integers(len(values), size=SIZE)], values[-1] + values[-2]


@qs.Kernel
def run_program(x, own, other, common, total, seed):
    own[x], term = random_program(seed, own[x], other[x.step(seed % 4, -1)], common[x.step(2)])
    total.accumulate(term)


@pytest.mark.parametrize(("columns", "in_stages"), [(1, False), (1, True), (3, False)])
@pytest.mark.parametrize("seed", range(8))
def test_random_programs_in_few_registers(seed, columns, in_stages, monkeypatch):
    if in_stages:
        monkeypatch.setattr(stages, "LONGEST", 10)
        monkeypatch.setattr(stages, "STAGE_LENGTH", 1 + seed)
        monkeypatch.setattr("quarkstream.devices.cpu.device.printed", lambda printer, *given: printer(*given))
    device = CpuDevice()
    device.registers = (4, 7, 16)[seed % 3]
    lattice, element = qs.Lattice(SHAPE[::-1], device), qs.Element((SIZE,), False)
    fields, arrays = [], []
    for index, (count, precision) in enumerate([(columns, qs.F64), (columns, qs.F32), (1, qs.F32)]):
        array = oracle.normal((count, *SHAPE, SIZE), index).real.astype(precision.dtype)
        fields.append(qs.Field.empty(lattice, element, precision, count))
        fields[-1].read_from(array)
        arrays.append(np.moveaxis(np.broadcast_to(array, (columns, *SHAPE, SIZE)).astype(float), -1, 0))
    total = qs.Scalars(device, columns)
    run_program(*fields, total, seed)
    own, other, common = arrays
    expected, terms = random_program(seed, own, np.roll(other, 1, -1 - seed % 4), np.roll(common, -1, -3))
    assert oracle.error(fields[0].to_numpy().reshape(columns, *SHAPE, SIZE), np.stack(expected, -1)) < 1e-14
    assert np.allclose(total.get(), terms.reshape(columns, -1).sum(1), rtol=1e-12, atol=1e-11)


@qs.Kernel
def count_and_choose(x, out, values, index):
    start = total = values[index[x]]
    is_large, count = start > 0, x.index % 2
    for _ in range(stages.LONGEST):
        total, count = total * 0.5 + start, count + 2
    out[index[x]] = where(is_large, total, (count - x.index % 2).to(qs.F64))


def test_stages_pass_on_integers_and_truth_values():
    lattice, array = qs.Lattice(SHAPE[::-1], CpuDevice()), oracle.normal(SHAPE).real.copy()
    out, values = (Buffer.wrap(lattice.sites, REAL, numbers) for numbers in (np.empty_like(array), array))
    count_and_choose(out, values, lattice.natural_index)
    assert np.allclose(out.data, np.where(array > 0, 2 * array, 2 * stages.LONGEST).ravel(), rtol=1e-14)


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("registers", [16, 32, 255])
def test_the_hop_in_each_order(registers, columns):
    device, dims = CpuDevice(), SHAPE[::-1]
    device.registers = registers
    links, psi = oracle.links(dims), oracle.spinor(dims, columns=columns)
    D = qs.WilsonClover(qs.GaugeField.from_numpy(links, device), mass=0.1)
    assert oracle.error((D @ qs.Spinor.from_numpy(psi, device)).to_numpy(), oracle.dirac(links, psi, 0.1, 0.0)) < 1e-14


def test_a_late_read_stays_behind_the_store_that_it_sees():
    def kernel(x, out, a, index):
        early = filler = (out[x] + 1).sqrt()
        for _ in range(40):
            filler = filler * 0.5 + 1
        a[x] = filler
        out[x] = early * a[index[x]]

    sites = Sites(qs.get_device("cpu"), 16)
    out, a = np.zeros((2, 16, 2))
    index = Buffer.wrap(sites, REAL, np.arange(16, dtype=np.uint32))
    qs.Kernel(kernel)(*(Buffer.wrap(sites, REAL, array, 2) for array in (out, a)), index)
    assert np.allclose(out, 2, rtol=1e-9)
