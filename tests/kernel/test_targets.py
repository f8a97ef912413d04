"""Processors and cards other than this machine's, and fields too large for 32-bit addresses."""

import ctypes
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import oracle
import pytest
from standin import GpuStandIn

import quarkstream as qs
from quarkstream.bench import roofline
from quarkstream.devices import Buffer, Sites
from quarkstream.devices.cpu import jit
from quarkstream.devices.cpu.device import CpuDevice
from quarkstream.devices.cuda import blocks
from quarkstream.kernel.algebra import where
from quarkstream.kernel.storage import SPINOR
from quarkstream.lattice import blas
from quarkstream.solvers.operator import store_with_norm

DIMS = (4, 4, 4, 4)


def solve(device, solver):
    links, source = oracle.links(DIMS, roughness=0.3), oracle.spinor(DIMS, columns=2)
    D = qs.WilsonClover(qs.GaugeField.from_numpy(links, device), mass=0.1, csw=1.0)
    solution = D.solve(qs.Spinor.from_numpy(source, device), solver=solver).to_numpy()
    assert oracle.error(oracle.dirac(links, solution, 0.1, 1.0), source) <= 1e-10
    assert (D.last_solve.solver, D.last_solve.notes) == (solver, [])


@pytest.mark.skipif("+avx2" not in jit.host_target().features, reason="needs an x86 processor with AVX2")
@pytest.mark.parametrize(("cpu", "lanes", "solver"), [("x86-64-v3", 8, "multigrid"), ("x86-64-v2", 4, "bicgstab")])
def test_older_x86(monkeypatch, cpu, lanes, solver):
    monkeypatch.setenv("QUARKSTREAM_CPU", cpu)
    device = CpuDevice()
    assert device.lanes == lanes
    solve(device, solver)


@pytest.mark.parametrize(
    ("lanes", "target"),
    [
        (4, jit.Target("aarch64-unknown-linux-gnu", "generic", "+neon")),
        (16, jit.Target("x86_64-unknown-linux-gnu", "x86-64-v4", "")),
    ],
)
def test_other_vector_widths_run_here_and_compile_for_their_processor(monkeypatch, lanes, target):
    compile_for = jit.object_code

    def compile_for_both(source, host):
        assert compile_for(source, target).startswith(b"\x7fELF")
        return compile_for(source, host)

    monkeypatch.setattr(jit, "object_code", compile_for_both)
    device = CpuDevice()
    device.lanes = device.tile = lanes
    device.registers = target.registers
    solve(device, "multigrid")


@pytest.mark.parametrize("solver", ["bicgstab", "cg", "multigrid"])
def test_solvers_in_16_bit_arithmetic_and_through_nvrtc(solver):
    solve(GpuStandIn(), solver)


def test_coarse_levels_zero_columns_and_the_roofline_through_nvrtc():
    device, dims = GpuStandIn(), (4, 4, 4, 8)
    D = qs.WilsonClover(qs.GaugeField.from_numpy(oracle.links(dims, roughness=0.3), device), mass=0.1)
    setup = qs.Multigrid(D, blocks=[(2, 2, 2, 2), (1, 1, 1, 2)], vectors=8, setup_iterations=4, smoothing=2)
    source = oracle.spinor(dims, columns=2) * np.reshape([1, 0], (2, *[1] * 6))
    D.solve(qs.Spinor.from_numpy(source, device), tol=1e-3, solver=setup)
    assert (D.last_solve.solver, D.last_solve.notes) == ("multigrid", [])
    values = qs.Field.zeros(D.lattice, qs.Element((2,), False), qs.F32)
    roofline._multiply_add(values, 0.5)
    assert np.all(values.to_numpy() == 1)


@pytest.mark.parametrize("device", [GpuStandIn, pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("solver", ["bicgstab", "multigrid"])
def test_a_rehearsal_changes_no_bit(device, solver, monkeypatch):
    links, source = oracle.links(DIMS, roughness=0.3), oracle.spinor(DIMS, columns=2)
    solutions = []
    for is_cold in (True, False):
        monkeypatch.setattr("quarkstream.devices.cache.has_missed", lambda is_cold=is_cold: is_cold)
        U = qs.GaugeField.from_numpy(links, device if device == "cuda" else device())
        D, U.lattice.derived["rehearsed"] = qs.WilsonClover(U, mass=0.1, csw=1.0), set()
        method = qs.Multigrid(D, setup_iterations=16) if solver == "multigrid" else solver
        solutions.append(D.solve(qs.Spinor.from_numpy(source, U.device), 1e-2, solver=method).to_numpy())
        assert bool(U.lattice.derived["rehearsed"]) == is_cold
    assert np.array_equal(*solutions)


class OlderCards(GpuStandIn):
    """Compiles with CUDA 12, as CUDA 13 has dropped cards before Turing."""

    def compile(self, source):
        libraries = [
            path
            for root in find_spec("nvidia").submodule_search_locations
            for path in Path(root).rglob("libnvrtc.so.12")
        ]
        if not libraries:
            pytest.skip("needs nvidia-cuda-nvrtc-cu12")
        nvrtc = ctypes.CDLL(str(libraries[0]))
        for architecture in self.architectures:
            program, options = ctypes.c_void_p(), (ctypes.c_char_p * 1)(b"-arch=sm_%d" % architecture)
            assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
            assert nvrtc.nvrtcCompileProgram(program, 1, options) == 0
            nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def test_cuda_compiles_from_pascal_to_hopper():
    device = OlderCards((60, 70, 75, 80, 86, 90))
    D = qs.WilsonClover(qs.GaugeField.from_numpy(oracle.links(DIMS), device), mass=0.1)
    M = D.even_odd.bind(qs.F16, 2)
    v, total = qs.Field.zeros(D.lattice.parity[qs.ODD], SPINOR, qs.F16, 2), qs.Scalars(device, 2)
    M.apply(v, store_with_norm, v, total)
    assert not total.get().any()
    device.compile(blocks.print_pack(False))
    device.compile(blocks.print_product(blocks.plan_product(8, 48, 48, 12), qs.F32, qs.F32, True))


def least_with_zero(x, out, values):
    whole = values[x].to(qs.U32)
    out[x] = where(whole < 0, whole, 0).to(qs.F32) + values[x]


@pytest.mark.parametrize("count", [1, 16])
def test_a_truncated_number_can_be_compared_with_zero(count):
    """LLVM aborted on this."""
    sites, values = Sites(qs.get_device("cpu"), count), np.arange(count, dtype=np.float32) + 0.5
    out = np.zeros_like(values)
    qs.Kernel(least_with_zero)(*(Buffer.wrap(sites, qs.Element((), False), array) for array in (out, values)))
    assert np.array_equal(out, values)


def number_sites(x, out):
    out[x] = (x.index % 64).to(qs.F32)


def test_addresses_beyond_32_bits(device):
    """The last sites of a field of 2^40 numbers, of which only they are allocated."""
    device = qs.get_device(device)
    sites = Sites(device, 64, start=2**31 - 64)
    a, b = (Buffer(sites, SPINOR, qs.F32, 24) for _ in range(2))
    assert a.first_address > 2**40
    qs.Kernel(number_sites)(a)
    blas.combine(b, [(1, a), (1j, a)])
    assert np.array_equal(blas.norm2(b), np.full(24, 24 * np.sum(np.arange(64) ** 2)))
