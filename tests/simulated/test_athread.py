"""Exported C, built by gcc against a threaded stand-in for the athread run-time."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import quarkstream as qs
from quarkstream.devices import Buffer, Kernel, Scalars, Sites
from quarkstream.dirac.hop import hop
from quarkstream.dirac.links import HopLinks
from quarkstream.dirac.stencil import Hop, apply_hop
from quarkstream.kernel.algebra import inner, where
from quarkstream.kernel.interpreter import interpret
from quarkstream.kernel.storage import COLOUR_VECTOR, COMPLEX, REAL, SPINOR
from quarkstream.lattice import EVEN, ODD, Field

RUNTIME = Path(__file__).with_name("athread")
pytestmark = pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("make")), reason="needs gcc and make")


def filled(where, element, precision, columns=1):
    field = Field.empty(where, element, precision, columns)
    field.data[:] = np.random.default_rng(field.data.size).normal(size=field.data.size)
    return field


def check(folder, kernel, *arguments, tolerance):
    trace, buffers, numbers = kernel.trace(*arguments)
    sites = buffers[0].sites
    sites.device.export(folder, kernel, *arguments)
    assert "#define STEPS 1\n" not in (folder / "kernel.h").read_text()
    for slot, buffer in enumerate(buffers):
        buffer.data.tofile(folder / f"field{slot}.bin")
    shutil.copytree(RUNTIME, folder / "runtime")
    flags = "-Iruntime -Wall -Werror -Wno-psabi"
    options = ["CC=gcc", f"HOST_FLAGS={flags}", f"SLAVE_FLAGS={flags}", "LINK_FLAGS=-pthread runtime/runtime.c"]
    subprocess.run(["make", "-s", *options], cwd=folder, check=True, timeout=300)
    subprocess.run(["./kernel", *map(repr, numbers)], cwd=folder, check=True, timeout=300)
    arrays = [(buffer.data, buffer.first_address) for buffer in buffers]
    interpret(trace, np.arange(sites.start, sites.start + sites.count), sites.neighbours, arrays, numbers)
    for slot in trace.written | set(trace.summed):
        expected = buffers[slot].data
        result = np.fromfile(folder / f"result{slot}.bin", expected.dtype)
        assert np.abs(result - expected).max() < tolerance * np.abs(expected).max()


def test_hop(tmp_path):
    lattice = qs.Lattice((8, 6, 6, 8), "sunway")
    links = HopLinks(filled(lattice, qs.Element((4, 2, 3, 3)), qs.F32))
    out, psi = (filled(lattice.parity[parity], SPINOR, qs.F32, 12) for parity in (ODD, EVEN))
    check(tmp_path, apply_hop, out, Hop(hop, links), psi, tolerance=1e-6)


@Kernel
def mixed(x, y, v, a, factor, coordinates, by_time, total):
    value = y[x] * a[x] + (v[x.step(0)] - v[x.step(3, -2)]) * factor * by_time[coordinates[x][3]]
    y[x] = where(value[0].real > 0, value, -value * abs(value[1].imag).sqrt())
    total.accumulate(inner(v[x], value))


@pytest.mark.parametrize("columns", [1, 11])
def test_update_in_place_with_sums_tables_and_branches(tmp_path, columns):
    lattice = qs.Lattice((10, 8, 8, 12) if columns > 1 else (16, 16, 16, 20), "sunway")
    y, v = filled(lattice, COLOUR_VECTOR, qs.F64, columns), filled(lattice, COLOUR_VECTOR, qs.F32, columns)
    a, total = (Scalars(lattice.device, columns, COMPLEX).set(np.arange(columns) + 1j) for _ in range(2))
    by_time = Buffer.wrap(Sites(lattice.device, 20), REAL, np.linspace(1, 2, 20 * columns), columns)
    check(tmp_path, mixed, y, v, a, 0.3 - 2j, lattice.coordinates, by_time, total, tolerance=1e-13)


@pytest.mark.parametrize("name", ["Makefile", "kernel.h"])
def test_an_edited_file_is_not_overwritten(tmp_path, name):
    field = Field.empty(qs.Lattice((2, 2, 2, 2), "sunway"), REAL)
    (tmp_path / name).write_text("mine")
    with pytest.raises(qs.InputError, match=f"{name} exists"):
        field.device.export(tmp_path, qs.lattice.blas.clear, field)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
