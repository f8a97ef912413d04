"""Ways to cut a product into tiles."""

from typing import Any, NamedTuple

import numpy as np

from quarkstream.dataflow.chip import Chip
from quarkstream.room.gemm.formats import Format


class Grid(NamedTuple):
    """Teams of cores, each `rows` by `columns`, that divide the rows and columns of C between them."""

    rows: int
    columns: int
    teams_m: int = 1
    teams_n: int = 1


class Tiling(NamedTuple):
    """Each core computes `blocks_m` x `blocks_n` tiles of C, each `m` by `n`, in `steps` products of depth `k`.

    If `kept`, each row's tiles of A stay in a group's SRAM while the blocks of B go by.
    """

    grid: Grid
    m: int
    n: int
    k: int
    blocks_m: int
    blocks_n: int
    steps: int
    kept: bool = False

    @property
    def blocks(self) -> int:
        return self.blocks_m * self.blocks_n

    def __str__(self) -> str:
        rows, columns, teams_m, teams_n = self.grid
        teams = f"{teams_m}x{teams_n} groups of " * (teams_m * teams_n > 1)
        return f"{self.m}x{self.n}x{self.k} on {teams}{rows}x{columns} cores" + ", with A in group SRAM" * self.kept


def uses_summa(chip: Chip) -> bool:
    """Whether cores fetch tiles one each and pass them on by RMA, instead of multicasting them from main memory."""
    return chip.memory.per_group or not chip.mesh.any_multicast


def buffers(chip: Chip) -> int:
    """How many tiles of each factor a core can receive. SUMMA keeps one more, which it will pass on."""
    return 2 if uses_summa(chip) else 3


def pages(chip: Chip, form: Format, numbers: Any) -> Any:
    """The pieces in which a tile of so many numbers lies in main memory. Reading each opens a page."""
    tensor, family = chip.tensor, form.element.family
    if not (tensor and tensor.paged and family in tensor.macs_per_cycle):
        return 1
    block = max(1, tensor.macs_per_cycle[family] // tensor.side // 128) * 128
    return numbers // np.gcd(np.asarray(numbers, np.int64), block)


def home(chip: Chip, grid: Grid, row: int) -> int:
    """The group whose SRAM keeps the tiles of a row of cores."""
    return (row * grid.columns + grid.columns // 2) // chip.group_size
