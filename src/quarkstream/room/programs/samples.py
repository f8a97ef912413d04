"""The programs on random data, with their results checked against NumPy's or the CPU's."""

import os
from collections.abc import Sequence
from math import gcd, prod
from typing import Any, NamedTuple, cast

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.dataflow import Conditions, Machine, Program, Run
from quarkstream.dataflow.network.collectives import collective
from quarkstream.devices import Device, get_device
from quarkstream.dirac import WilsonClover
from quarkstream.errors import InputError
from quarkstream.gauge import random_gauge
from quarkstream.io import load_gauge
from quarkstream.lattice import GaugeField, Lattice, Spinor
from quarkstream.lattice.random import fill_with_signs
from quarkstream.lattice.ranks import alone, world
from quarkstream.room.programs.collectives import require_size, run_collective
from quarkstream.room.programs.experts import require_routed, run_experts
from quarkstream.room.programs.split import run_split

SOLVERS = ("bicgstab", "cg", "multigrid")
MOST_SPINORS = 2**18
_COPIES = 8  # of the buffers, that a run and its check hold on this computer
_CHOSEN = 8  # experts for each token, at most, and on each chip
_ROUGHNESS = 0.3


class Sample(NamedTuple):
    seconds: float
    run: Run
    figures: dict[str, Any]


def sample_collective(
    machine: Machine, operation: str, chips: int, size: int, algorithm: str, network: str | None, conditions: Conditions
) -> Sample:
    """On small whole numbers in FP32, whose sums are exact. `size` is rounded up to one number for each chip."""
    program = Program(machine, chips=chips, network=network, conditions=conditions)
    require_size(program, collective(program.network, operation, chips, size, algorithm), size)
    get_device("cpu").require(_COPIES * chips * size, "a collective on real values")
    values = np.random.default_rng(0).integers(0, 99, (chips, chips, -(-size // (4 * chips))), np.int8).astype("f4")
    given = values[0] if operation == "allgather" else values
    found = run_collective(machine, operation, given, algorithm, network, conditions)
    expected = (
        given if operation == "allgather" else values.swapaxes(0, 1) if operation == "alltoall" else values.sum(0)
    )
    return Sample(found.seconds, found.run, {"right_on_real_data": bool((found.result == expected).all())})


def sample_dispatch(
    machine: Machine, chips: int, size: int, token_bytes: int, network: str | None, conditions: Conditions
) -> Sample:
    """Each chip sends `size` bytes of FP16 tokens to uniformly random experts, each of which scales them."""
    rng, routed, experts = np.random.default_rng(0), size // token_bytes, _CHOSEN * chips
    require_routed(chips * routed)
    get_device("cpu").require(_COPIES * chips * size, "a dispatch on real values")
    shape = chips, routed // gcd(routed, _CHOSEN)
    tokens = rng.integers(0, 8, (*shape, -(-token_bytes // 2)), np.int8).astype("f2")
    choices = rng.integers(experts, size=(*shape, gcd(routed, _CHOSEN)))
    gates = rng.integers(1, 4, choices.shape) / 4  # all sums are exact
    found = run_experts(machine, tokens, choices, gates, experts, lambda n, x: x * (1 + n % 11), network, conditions)
    expected = tokens * (gates * (1 + choices % 11)).sum(2, keepdims=True).astype("f2")
    figures = {"seconds_with_combine": found.seconds, "right_on_real_data": np.array_equal(found.result, expected)}
    return Sample(found.dispatch_seconds, found.run, figures)


def sample_solve(
    machine: Machine,
    chips: int,
    gauge: Sequence[int] | os.PathLike[str],
    solver: str,
    columns: int,
    tolerance: float,
    network: str | None,
    **quark: Any,
) -> Sample:
    """Two solves of noise, on a gauge file or a random field of these extents. The first also does the set-up."""
    if solver not in SOLVERS:
        raise InputError(f"the solver must be one of {', '.join(SOLVERS)}, not {solver!r}")
    whole_number("the number of columns", columns, 1, 12)
    with alone():
        U = load_gauge(gauge, "cpu") if isinstance(gauge, os.PathLike) else None
        dims = U.lattice.dims if U else cast(Sequence[int], gauge)
        if prod(dims) * columns > MOST_SPINORS:
            raise InputError(
                f"a solve with real values takes up to {MOST_SPINORS:,} sites times columns, not "
                f"{prod(dims) * columns:,}: `scaling` predicts larger ones"
            )
        U = U or random_gauge(Lattice(dims, "cpu"), _ROUGHNESS, seed=1)
        D, source = WilsonClover(U, **quark), Spinor.empty(U.lattice, columns=columns)
        fill_with_signs(source, seed=2)
    links, noise = U.to_numpy(), source.to_numpy()

    def work(device: Device) -> Any:
        ranks: Any = world()
        D, source = WilsonClover(GaugeField.from_numpy(links, device), **quark), Spinor.from_numpy(noise, device)
        ranks.mark("start")
        for solve in ("first", "next"):
            solution = D.solve(source, tolerance, solver=solver)
            ranks.mark(solve)
        return solution.to_numpy(whole=True), D.last_solve and D.last_solve.iterations, D.lattice.split.grid

    split = run_split(machine, chips, work, network)
    (solution, iterations, grid), marks = split.results[0], split.marks
    with alone():
        residual = (D @ Spinor.from_numpy(solution, "cpu")).to_numpy() - noise
    figures = {
        "dims": U.lattice.dims,
        "split": grid,
        "iterations": iterations,
        "seconds_with_set_up": marks["first"] - marks["start"],
        "residual_on_the_cpu": float(np.linalg.norm(residual) / np.linalg.norm(noise)),
    }
    return Sample(marks["next"] - marks["first"], split.run, figures)
