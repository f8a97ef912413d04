"""Runs a product on real numbers inside the simulated memories."""

from itertools import product as cartesian

import numpy as np
from numpy.typing import ArrayLike

from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.memory import Region
from quarkstream.errors import InputError
from quarkstream.room.gemm.formats import Format, Product
from quarkstream.room.gemm.programs import build
from quarkstream.room.gemm.search import search
from quarkstream.room.gemm.tiling import Tiling

MOST_CHECKED = 2**22


def _tiled(matrix: np.ndarray, rows: tuple[int, ...], columns: tuple[int, ...]) -> np.ndarray:
    padded = np.zeros((np.prod(rows), np.prod(columns)))
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded.reshape(rows + columns)


def _fill(regions: list[list[list[Region]]], tiles: np.ndarray, rounded: np.ndarray, form: Format, axis: int) -> None:
    for block, line, step in np.ndindex(tiles.shape[:3]):
        raw, rounded[block, line, step] = form.pack(tiles[block, line, step], axis)
        regions[block][line][step].write(raw.reshape(regions[block][line][step].shape))
        regions[block][line][step].assume_written()


def multiply(
    machine: Machine | str, a: ArrayLike, b: ArrayLike, dtype: str, tiling: Tiling | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A B as the chip computes it, checked for races, and the exact product of the same rounded factors."""
    machine, form, a, b = load_machine(machine), Format.named(dtype), np.asarray(a), np.asarray(b)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or not a.size * b.size:
        raise InputError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
    form.peak(machine)
    tiling = tiling or search(machine.chip, Product(len(a), b.shape[1], len(b), form))[0][1]
    grid, depth = tiling.grid, (tiling.steps, tiling.k)
    rows = grid.teams_m, tiling.blocks_m, grid.rows, tiling.m
    columns = grid.teams_n, tiling.blocks_n, grid.columns, tiling.n
    left, right = _tiled(a, rows, depth), _tiled(b, depth, columns)
    rounded_left, rounded_right = np.empty_like(left), np.empty_like(right)
    program, teams = build(machine, form, tiling)
    places = list(cartesian(range(grid.teams_m), range(grid.teams_n)))
    for team, (i, j) in zip(teams, places):
        _fill(team.a, left[i].swapaxes(2, 3), rounded_left[i].swapaxes(2, 3), form, 1)
        given, rounded = (tiles[:, :, j].transpose(2, 3, 0, 1, 4) for tiles in (right, rounded_right))
        _fill(team.b, given, rounded, form, 0)
    program.run()
    tiles = np.array([[[tile.read() for tile in block] for block in team.c] for team in teams], float)
    tiles = tiles.reshape([extent for pair in zip(rows, columns) for extent in pair])
    result = tiles.transpose(0, 2, 4, 6, 1, 3, 5, 7).reshape(np.prod(rows), -1)
    exact = rounded_left.reshape(len(result), -1) @ rounded_right.reshape(-1, result.shape[1])
    return result[: len(a), : b.shape[1]], exact[: len(a), : b.shape[1]]


def error_on_random_data(machine: Machine, product: Product, tiling: Tiling | None = None) -> float:
    """The greatest error of an element of C, over the greatest element."""
    if max(product.m * product.k, product.k * product.n, product.m * product.n) > MOST_CHECKED:
        raise InputError(f"values are checked for matrices of up to {MOST_CHECKED:,} numbers: use smaller ones")
    random = np.random.default_rng(0)
    a, b = random.standard_normal((product.m, product.k)), random.standard_normal((product.k, product.n))
    result, exact = multiply(machine, a, b, str(product.format), tiling)
    return float(np.abs(result - exact).max() / (np.abs(exact).max() or 1))
