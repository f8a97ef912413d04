"""How long a product takes: simulated on a chip, or from the rates of a roofline machine."""

from copy import copy
from dataclasses import dataclass
from math import lcm

import numpy as np

from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.run import Run
from quarkstream.errors import InputError, OutOfMemoryError
from quarkstream.room.cost import costs_of
from quarkstream.room.cost.storage import Storage
from quarkstream.room.gemm.formats import Format, Product
from quarkstream.room.gemm.programs import build
from quarkstream.room.gemm.search import search
from quarkstream.room.gemm.tiling import Tiling, uses_summa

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
    periods = 5 if tiling.kept else 3  # fetches into the SRAM run ahead, and take longer to settle
    lengths = (tiling.steps,) if tiling.steps <= (periods + 1) * period else (2 * period, periods * period)
    # Where A is kept, the first block of a row fetches it and the others do not.
    rows, columns = (tiling.blocks_m, tiling.blocks_n) if tiling.kept else (1, tiling.blocks)
    base = min(columns, 1 + tiling.kept)
    weights = {(1, base): 1 - (rows - 1) - rows * (columns - base)}
    weights |= {(2, base): rows - 1, (1, base + 1): rows * (columns - base)}
    runs = {
        (i, j): [simulate(machine, form, tiling._replace(blocks_m=i, blocks_n=j, steps=steps)) for steps in lengths]
        for (i, j), weight in weights.items()
        if weight
    }
    whole = copy([*runs.values()][-1][-1])

    def totals(run: Run) -> np.ndarray:
        return np.array([run.cycles, run.bytes, *(run.cycles * run.use.get(name, 0) for name in whole.use)])

    def extended(short: np.ndarray, long: np.ndarray) -> np.ndarray:
        return long + (tiling.steps - lengths[-1]) * (long - short) / max(1, lengths[-1] - lengths[0])

    parts = [weights[shape] * extended(totals(pair[0]), totals(pair[-1])) for shape, pair in runs.items()]
    cycles, whole.bytes, *busy = np.sum(parts, 0).tolist()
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
    return GemmTime(machine, product, run.seconds, run.bound, tiling, run, not full)


def gemm(machine: Machine | str, m: int, n: int, k: int, dtype: str, full: bool = False) -> GemmTime:
    """The time of one product on one chip, with the best tiles found. `full` simulates every instruction."""
    machine, stored = load_machine(machine), Storage.named(dtype)
    costs = costs_of(machine)
    if stored.name == stored.arithmetic:
        Format.named(stored.name).peak(machine)
    product = costs.times_weights(m, n, k, stored)
    if not all(1 <= extent < 2**63 for extent in (m, n, k)):
        raise InputError(f"m, n and k must be positive 64-bit numbers, not {m}, {n} and {k}")
    if product.bytes > machine.memory_bytes:
        raise OutOfMemoryError(
            f"the three matrices need {product.bytes / 1e9:.4g} GB, "
            f"but {machine.name} has {machine.memory_bytes / 1e9:.4g} GB"
        )
    if machine.parts is None or product.weight_bytes:  # no program expands weights
        return GemmTime(machine, product, *costs.product(product))
    finalists = [tiling for _, tiling in search(machine.chip, product, FINALISTS)]
    best = min((_time_tiling(machine, product, tiling, False) for tiling in finalists), key=lambda time: time.seconds)
    return _time_tiling(machine, product, best.tiling, True) if full and best.tiling and best.extrapolated else best
