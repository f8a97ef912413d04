"""Spilling, reading again and storing early on the CPU change no result."""

import numpy as np
import oracle
import pytest

import quarkstream as qs
from quarkstream.devices.cpu.device import CpuDevice

SHAPE, SIZE = (4, 2, 4, 6), 9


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


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("seed", range(8))
def test_random_programs_in_few_registers(seed, columns):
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


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("registers", [16, 32, 255])
def test_the_hop_in_each_order(registers, columns):
    device, dims = CpuDevice(), SHAPE[::-1]
    device.registers = registers
    links, psi = oracle.links(dims), oracle.spinor(dims, columns=columns)
    D = qs.WilsonClover(qs.GaugeField.from_numpy(links, device), mass=0.1)
    assert oracle.error((D @ qs.Spinor.from_numpy(psi, device)).to_numpy(), oracle.dirac(links, psi, 0.1, 0.0)) < 1e-14
