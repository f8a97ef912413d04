"""How long a product takes: simulated on a chip, or from the rates of a roofline machine."""

from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from math import lcm

import numpy as np

from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.run import Run
from quarkstream.errors import InputError, OutOfMemoryError
from quarkstream.room.gemm.formats import Format, Product
from quarkstream.room.gemm.programs import build
from quarkstream.room.gemm.tiling import Tiling, search, uses_summa
from quarkstream.room.sustained import sustained

FINALISTS = 3  # tilings that are simulated, of those that the estimate ranks
SAMPLE_MULTIPLICATIONS = 4000  # a program with more than this is timed from its steady state
MOST_MULTIPLICATIONS = 1_000_000


@dataclass(frozen=True)
class GemmTime:
    """`run` has the totals of the whole product. If `extrapolated`, its timeline is that of a few blocks and steps."""

    machine: Machine
    product: Product
    seconds: float
    bound: str
    tiling: Tiling | None = None
    run: Run | None = None
    extrapolated: bool = False

    @property
    def share_of_peak(self) -> float:
        return self.product.flops / self.seconds / self.product.format.peak(self.machine)

    @property
    def share_of_bandwidth(self) -> float:
        return self.product.bytes / self.seconds / self.machine.bandwidth


def simulate(machine: Machine, form: Format, tiling: Tiling) -> Run:
    """Every instruction. Groups with memories of their own share nothing, so one stands for all."""
    if tiling.blocks * tiling.steps * tiling.grid.rows * tiling.grid.columns > MOST_MULTIPLICATIONS:
        raise InputError(f"a full simulation takes up to {MOST_MULTIPLICATIONS:,} tile products, and this has more")
    return build(machine, form, tiling, one_team=machine.chip.memory.per_group)[0].time()


def steady_state(machine: Machine, form: Format, tiling: Tiling) -> Run:
    """From short runs: each further step of a block, and each further block, adds what the last one did."""
    period = lcm(*tiling.grid[:2]) if uses_summa(machine.chip) else 6
    lengths = (tiling.steps,) if tiling.steps <= 4 * period else (2 * period, 3 * period)
    counts = (1,) if tiling.blocks == 1 else (1, 2)
    runs = [
        [simulate(machine, form, tiling._replace(blocks_m=1, blocks_n=count, steps=steps)) for steps in lengths]
        for count in counts
    ]
    whole = copy(runs[-1][-1])

    def totals(run: Run) -> np.ndarray:
        return np.array([run.cycles, run.bytes, *(run.cycles * run.use.get(name, 0) for name in whole.use)])

    def extend(sizes: tuple[int, ...], values: list[np.ndarray], size: int) -> np.ndarray:
        return values[-1] + (size - sizes[-1]) * (values[-1] - values[0]) / max(1, sizes[-1] - sizes[0])

    blocks = [extend(lengths, [totals(run) for run in row], tiling.steps) for row in runs]
    cycles, whole.bytes, *busy = extend(counts, blocks, tiling.blocks).tolist()
    whole.cycles = max(cycles, *busy)
    whole.use = {name: time / whole.cycles for name, time in zip(whole.use, busy)}
    return whole


def _time_tiling(machine: Machine, product: Product, tiling: Tiling, full: bool) -> GemmTime:
    chip, grid = machine.chip, tiling.grid
    full = full or tiling.blocks * tiling.steps * grid.rows * grid.columns <= SAMPLE_MULTIPLICATIONS
    run = (simulate if full else steady_state)(machine, product.format, tiling)
    cycles = chip.cores.launch_cycles + run.cycles
    run.use = {name: share * run.cycles / cycles for name, share in run.use.items()}
    run.cycles, run.seconds, run.flops = cycles, cycles / chip.hertz, product.flops
    run.bytes *= chip.memory_count
    bound = "memory" if run.bound == "global network" else run.bound  # it carries nothing but main memory's traffic
    return GemmTime(machine, product, run.seconds, bound, tiling, run, not full)


def gemm(machine: Machine | str, m: int, n: int, k: int, dtype: str, full: bool = False) -> GemmTime:
    """The time of one product on one chip, with the best tiles found. `full` simulates every instruction."""
    machine, product = load_machine(machine), Product(m, n, k, Format.named(dtype))
    product.format.peak(machine)
    if not all(1 <= extent < 2**63 for extent in (m, n, k)):
        raise InputError(f"m, n and k must be positive 64-bit numbers, not {m}, {n} and {k}")
    if product.bytes > machine.memory_bytes:
        raise OutOfMemoryError(
            f"the three matrices need {product.bytes / 1e9:.4g} GB, "
            f"but {machine.name} has {machine.memory_bytes / 1e9:.4g} GB"
        )
    if machine.parts is None:
        return GemmTime(machine, product, *estimate(machine, product))
    finalists = [tiling for _, tiling in search(machine.chip, product, FINALISTS)]
    best = min((_time_tiling(machine, product, tiling, False) for tiling in finalists), key=lambda time: time.seconds)
    return _time_tiling(machine, product, best.tiling, True) if full and best.tiling and best.extrapolated else best


@lru_cache(maxsize=4096)
def estimate(machine: Machine, product: Product) -> tuple[float, str]:
    """Seconds and bound without simulating: the search's own estimate of its best tiling, or the roofline."""
    seconds, bound = sustained(machine).kernel(product.flops, product.format.element.family, product.bytes)
    if chip := machine.parts:
        seconds = (chip.cores.launch_cycles + search(chip, product)[0][0]) / chip.hertz
    return seconds, bound
