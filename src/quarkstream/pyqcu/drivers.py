"""PyQCU's driver classes, written on the 22 functions."""

import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from math import prod
from typing import Any

import torch
from torch import Tensor

from quarkstream.errors import DeviceError, InputError
from quarkstream.pyqcu import define, qcu


class Controls:
    """Private control tensors with one context, which `release` or the garbage collector ends."""

    def __init__(self, params: Tensor, argv: Tensor) -> None:
        self.params, self.set_ptrs = params.clone(), torch.zeros_like(define.set_ptrs)
        self.params[define._SET_INDEX_] = 0
        qcu.applyInitQcu(self.set_ptrs, self.params, argv)
        self.release = weakref.finalize(self, qcu.applyEndQcu, self.set_ptrs, self.params)

    def __enter__(self) -> tuple[Tensor, Tensor]:
        return self.set_ptrs, self.params

    def __exit__(self, *_: Any) -> None:
        self.release()


def params_for(dims: Sequence[int], dtype: torch.dtype, grid: Sequence[int] | None = None) -> Tensor:
    """A copy of `define.params` for these local extents."""
    params = define.params.clone()
    params[: define._LAT_XYZT_ + 1] = params.new_tensor([*dims, prod(dims)])
    params[define._DATA_TYPE_], params[define._PARITY_], params[define._DAGGER_] = define.epytd(dtype), 0, 0
    if grid:
        params[define._GRID_X_ : define._GRID_T_ + 1] = params.new_tensor(grid)
    return params


class CudaSchurOp(Controls):
    """A_oo - kappa² H_oe A_ee⁻¹ H_eo on tensors [12, X, Y, Z, T/2]. It runs where `g` is, whatever `device` says."""

    def __init__(
        self, av: Tensor, g: Tensor, ce: Tensor, coo: Tensor, cei: Tensor, coi: Tensor,
        device: Any = None, params: Tensor | None = None,
    ) -> None:  # fmt: skip
        super().__init__(params_for((*g.shape[-4:-1], 2 * g.shape[-1]), g.dtype) if params is None else params, av)
        self.device, self._operator = g.device, (g, ce, coo, cei, coi)

    def matvec(self, x_o: Tensor) -> Tensor:
        result = torch.empty_like(x_o, memory_format=torch.contiguous_format)
        qcu.applyCloverBistabCgDslashQcu(result, x_o, *self._operator, self.set_ptrs, self.params)
        return result

    __call__ = matvec


def _timed(
    name: str, solver: Callable[..., None], b: Tensor, operator: Sequence[Tensor], controls: tuple[Tensor, Tensor]
) -> dict[str, Any]:
    """As in PyQCU, a solve's time leaves out the set-up. So a first solve makes that, and compiles the kernels."""
    x, seconds = torch.empty_like(b), []
    for _ in range(2):
        start = time.perf_counter()
        solver(x, b, *operator, *controls)
        seconds.append(time.perf_counter() - start)
    report = qcu.last_solve(*controls)
    assert report
    facts = {"time": seconds[1], "first_time": seconds[0], "solver": report.solver, "iterations": report.iterations}
    return {name: x.cpu()} | {f"{name}_{key}": value for key, value in facts.items()}


def _describe(name: str, result: dict[str, Any]) -> str:
    solver, seconds, first = (result[f"{name}_{key}"] for key in ("solver", "time", "first_time"))
    return f"{solver} took {seconds:.3g} s ({first:.3g} s with its set-up)"


class MultiGpuMultigrid:
    """One thread for each GPU, each solving a whole Gaussian-random problem by BiCGStab and by multigrid.

    Without a GPU the threads share the CPU. The settings of PyQCU's hierarchy are accepted, and ours is used.
    """

    def __init__(
        self,
        lat_size: Sequence[int] | None = None,
        mass: float = 0.05,
        atol: float = 1e-6,
        num_levels: int = 2,
        dof_list: Sequence[int] | None = None,
        mg_grid: Sequence[int] | None = None,
        num_restart: int = 5,
        coarse_max_iter: int = 15,
        coarse_tol_factor: float = 1e5,
        nv_iters: int = 2,
        nthreads: int | None = None,
        device_ids: Sequence[int] | None = None,
        use_cache: bool = True,
        cache_dir: str | None = None,
        verbose: bool = True,
        independent_problems: bool = False,
    ) -> None:
        self.lat_size, self.mass, self.atol = list(lat_size or (8, 8, 8, 16)), mass, atol
        self.num_levels, self.dof_list = num_levels, list(dof_list or (12, 48, 48, 48, 48))[:num_levels]
        self.device_ids = list(range(torch.cuda.device_count()) if device_ids is None else device_ids)
        self.nthreads = max(len(self.device_ids), 1) if nthreads is None else nthreads
        self.independent_problems, self.verbose = independent_problems, verbose
        self._results: dict[str, Any] | None = None
        if len(self.lat_size) != 4 or self.nthreads < 1:
            raise InputError(f"lat_size is four extents and nthreads is positive, not {lat_size} and {nthreads}")
        if not set(self.device_ids) <= set(range(torch.cuda.device_count())):
            raise DeviceError(f"device_ids are {self.device_ids}, but torch sees {torch.cuda.device_count()} GPUs")

    def _work(self, thread: int) -> dict[str, Any]:
        card = self.device_ids[thread % len(self.device_ids)] if self.device_ids else "cpu"
        seed = 42 + thread * self.independent_problems
        params, argv = params_for(self.lat_size, torch.complex64, (1, 1, 1, 1)), define.argv.clone()
        params[define._SEED_], params[define._MAX_ITER_] = seed, 1000
        argv[define._MASS_], argv[define._ATOL_], argv[define._SIGMA_] = self.mass, self.atol, 0.1
        sites, noise = define.lat_shape(params), torch.Generator().manual_seed(seed)
        b = torch.randn(2, 4, 3, *sites, dtype=torch.complex64, generator=noise, device="cpu").to(card)
        U, blocks = b.new_empty(2, 3, 3, 4, *sites), b.new_empty(4, 4, 3, 4, 3, *sites)
        result: dict[str, Any] = {"tid": thread, "device": card}
        with ExitStack() as contexts:
            even = contexts.enter_context(Controls(params, argv))
            params[define._PARITY_] = 1
            qcu.applyGaussGaugeQcu(U, *even)
            qcu.applyCloversQcu(blocks[0], blocks[2], U, *even)
            qcu.applyCloversQcu(blocks[1], blocks[3], U, *contexts.enter_context(Controls(params, argv)))
            for name, solver in (("ref", qcu.applyCloverBistabCgQcu), ("mg", qcu.applyCloverMultigridQcu)):
                result |= _timed(name, solver, b, (U, *blocks), even)
        if self.verbose:
            print(f"thread {thread} on device {card}:", "; ".join(_describe(name, result) for name in ("ref", "mg")))
        return result

    def solve(self) -> dict[str, Any]:
        """The settings, and under "threads" each thread's `tid`, `device`, and solutions `mg` and `ref`.

        `mg_solver` is the method that ran, in `mg_iterations` and `mg_time` seconds, or `mg_first_time` with its
        set-up. The same four keys exist for `ref`.
        """
        with ThreadPoolExecutor(self.nthreads) as pool:
            threads = list(pool.map(self._work, range(self.nthreads)))
        names = ("lat_size", "mass", "atol", "nthreads", "device_ids", "num_levels", "dof_list", "independent_problems")
        self._results = {"threads": threads} | {name: getattr(self, name) for name in names}
        return self._results

    def verify_consistency(self, tol: float = 1e-5) -> dict[str, Any]:
        """Compare each multigrid solution with the first thread's; for independent problems, with BiCGStab's."""
        if self._results is None:
            raise InputError("call solve() before verify_consistency()")
        checks, threads = [], self._results["threads"]
        for thread in threads:
            expected = thread["ref"] if self.independent_problems else threads[0]["mg"]
            difference = float((thread["mg"] - expected).abs().max() / expected.abs().max())
            checks.append(
                {"tid": thread["tid"], "device": thread["device"], "rel_max_diff": difference, "pass": difference < tol}
            )
            if self.verbose:
                print(f"thread {thread['tid']} on device {thread['device']}: relative difference {difference:.1e}")
        return {"tol": tol, "checks": checks, "all_pass": all(check["pass"] for check in checks)}
