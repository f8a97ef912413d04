import numpy as np
import pytest

from quarkstream.dataflow import load_machine
from quarkstream.room.cost import costs_of
from quarkstream.room.gemm.formats import Format
from quarkstream.room.gemm.tiling import Grid, Tiling
from quarkstream.room.gemm.timing import gemm, simulate, steady_state
from quarkstream.room.gemm.values import multiply

MACHINES = {name: load_machine(name) for name in ("sunway", "maia200")}
MAIA_TYPES = ["fp32", "fp16", "bf16", "fp8", "fp8_e5m2", "fp6", "fp6_e3m2", "fp4", "mxfp8", "mxfp6", "mxfp4"]
# How far rounding the factors may move a product of Gaussian matrices, relative to its norm.
ROUNDING = {64: 1e-14, 32: 1e-6, 16: 5e-3, 8: 0.1, 6: 0.1, 4: 0.25}


def matrices(m, n, k):
    random = np.random.default_rng(m)
    return random.standard_normal((m, k)), random.standard_normal((k, n))


@pytest.mark.parametrize(
    ("name", "dtype"), [*(("sunway", d) for d in ("fp64", "fp32", "fp16")), *(("maia200", d) for d in MAIA_TYPES)]
)
def test_values_in_every_type(name, dtype):
    a, b = matrices(37, 53, 75)
    form, (result, exact) = Format.named(dtype), multiply(MACHINES[name], a, b, dtype)
    assert np.abs(result - exact).max() <= {64: 1e-14, 32: 1e-6, 16: 2**-8}[form.result.bits] * np.abs(exact).max()
    assert np.linalg.norm(result - a @ b) < ROUNDING[form.element.bits] * np.linalg.norm(a @ b)


@pytest.mark.parametrize(
    ("name", "dtype", "tiling"),
    [
        ("sunway", "fp64", Tiling(Grid(8, 8, 2, 3), 1, 4, 8, 2, 1, 9)),
        ("sunway", "fp16", Tiling(Grid(8, 8, 3, 2), 1, 4, 32, 1, 2, 3)),
        ("maia200", "bf16", Tiling(Grid(4, 9), 3, 4, 32, 3, 2, 4)),
        ("maia200", "bf16", Tiling(Grid(4, 9), 3, 4, 32, 3, 2, 4, kept=True)),
        ("maia200", "bf16", Tiling(Grid(9, 4), 1, 4, 96, 3, 4, 1, kept=True)),
        ("maia200", "fp32", Tiling(Grid(36, 1), 1, 24, 72, 2, 3, 1)),
    ],
)
def test_buffers_are_reused_without_races(name, dtype, tiling):
    a, b = (np.rint(matrix) for matrix in matrices(24, 60, 70))  # small integers are exact in every type
    np.testing.assert_array_equal(multiply(MACHINES[name], a, b, dtype, tiling)[0], a @ b)


@pytest.mark.parametrize(
    ("name", "dtype", "tiling"),
    [
        ("sunway", "fp64", Tiling(Grid(8, 8, 2, 3), 96, 128, 16, 2, 2, 61)),
        ("sunway", "fp16", Tiling(Grid(8, 8, 1, 6), 1, 128, 64, 1, 3, 70)),
        ("maia200", "bf16", Tiling(Grid(4, 9), 512, 256, 128, 2, 3, 50)),
        ("maia200", "fp8", Tiling(Grid(4, 9), 256, 256, 256, 3, 3, 50, kept=True)),
        ("maia200", "fp4", Tiling(Grid(1, 36), 32, 256, 256, 1, 4, 101)),
    ],
)
def test_the_steady_state_agrees_with_full_simulation(name, dtype, tiling):
    full, short = (time(MACHINES[name], Format.named(dtype), tiling) for time in (simulate, steady_state))
    assert short.instructions < full.instructions / 3
    assert short.cycles == pytest.approx(full.cycles, rel=0.01)
    assert (short.bytes, short.bound) == (full.bytes, full.bound)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "bound"),
    [
        ("maia200", (4000, 5000, 6000), "bf16", "compute"),
        ("maia200", (8, 37888, 3584), "bf16", "memory"),
        ("maia200", (64, 64, 64), "fp8", "latency"),
        ("sunway", (2048, 4608, 3584), "fp16", "compute"),
        ("sunway", (4, 3584, 18944), "fp16", "memory"),
    ],
)
def test_the_estimate_follows_the_simulation(name, shape, dtype, bound):
    time = gemm(MACHINES[name], *shape, dtype)
    assert time.bound == bound and time.share_of_peak < 1 and time.share_of_bandwidth < 1
    assert costs_of(time.machine).product(time.product) == (pytest.approx(time.seconds, rel=0.05), bound)


def test_a_bare_roofline_machine_runs_at_its_roof():
    assert gemm("tecorigin", 8192, 8192, 8192, "fp16").share_of_peak == pytest.approx(1)
    assert gemm("tecorigin", 1, 8192, 8192, "fp16").share_of_bandwidth == pytest.approx(1)
