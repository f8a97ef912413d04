"""What PyQCU's scripts take from `pyqcu.tools` to feed the bridge: process grid, parities, norms and HDF5 fields."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from quarkstream.errors import InputError
from quarkstream.files import atomic_path
from quarkstream.io.shared import shared_atomic_path
from quarkstream.lattice import world

FileName = str | os.PathLike[str]


def give_grid_size() -> list[int]:
    """PyQCU's process grid: each prime factor of the number of ranks, largest first, goes to the shortest side."""
    remaining, factors, grid = world().size, [], [1, 1, 1, 1]
    while remaining > 1:
        factors.append(next(n for n in range(2, remaining + 1) if remaining % n == 0))
        remaining //= factors[-1]
    for factor in reversed(factors):
        grid = sorted([grid[0] * factor, *grid[1:]])
    return grid


def give_grid_index(rank: int | None = None) -> list[int]:
    return [int(i) for i in np.unravel_index(world().rank if rank is None else rank, give_grid_size())]


def _odd_lines(tensor: torch.Tensor) -> torch.Tensor:
    """[X, Y, Z, 1]: whether a line along t starts with an odd site."""
    return torch.as_tensor(np.indices(tensor.shape[-4:-1]).sum(0)[..., None] % 2 == 1, device=tensor.device)


def oooxyzt2poooxyzt(input_array: torch.Tensor, verbose: bool = False) -> torch.Tensor:
    """[..., X, Y, Z, T] to [parity, ..., X, Y, Z, T/2]."""
    odd, first, second = _odd_lines(input_array), input_array[..., 0::2], input_array[..., 1::2]
    return torch.stack([torch.where(odd, second, first), torch.where(odd, first, second)])


def poooxyzt2oooxyzt(input_array: torch.Tensor, verbose: bool = False) -> torch.Tensor:
    """The inverse of `oooxyzt2poooxyzt`."""
    odd = _odd_lines(input_array)
    return torch.stack([torch.where(odd, *input_array.flip(0)), torch.where(odd, *input_array)], dim=-1).flatten(-2)


def vdot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The sum of conj(a) b over all ranks."""
    own = (a.flatten().conj() * b.flatten()).sum()  # torch.vdot gives 0 with some builds of BLAS
    return torch.as_tensor(world().sum(_host(own[None])), device=a.device)[0]


def norm(a: torch.Tensor) -> float:
    """Over all ranks."""
    return float(vdot(a, a).real.sqrt())


def _box(lat_size: Sequence[int]) -> tuple[slice, ...]:
    grid = give_grid_size()
    if len(lat_size) != 4 or any(extent % parts for extent, parts in zip(lat_size, grid)):
        raise InputError(f"lat_size {list(lat_size)} is not four multiples of the process grid {grid}")
    return tuple(slice(i * n // parts, (i + 1) * n // parts) for i, n, parts in zip(give_grid_index(), lat_size, grid))


def _host(tensor: torch.Tensor) -> np.ndarray:
    return np.asarray(tensor.numpy(force=True))


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    if not isinstance(file.get(name), h5py.Dataset):
        raise InputError(f"{file.filename}: there is no dataset {name!r}")
    return file[name]


def _tensor(array: np.ndarray, device: Any) -> torch.Tensor:
    return torch.from_numpy(np.asarray(array, array.dtype.newbyteorder("="))).to(device)


def gridoooxyzt2hdf5oooxyzt(
    input_tensor: torch.Tensor, file_name: FileName, lat_size: Sequence[int], verbose: bool = False
) -> None:
    """Write each rank's box into the dataset `data` of shape [..., *lat_size]. The ranks take turns."""
    ranks, box, values = world(), _box(lat_size), _host(input_tensor)
    if values.shape[-4:] != tuple(part.stop - part.start for part in box):
        raise InputError(f"a tensor of shape {list(values.shape)} is not this rank's part of {list(lat_size)}")
    with shared_atomic_path(Path(file_name), ranks) as temporary:
        for turn in range(ranks.size):
            if turn == ranks.rank:
                with h5py.File(temporary, "r+" if turn else "w") as file:
                    file.require_dataset("data", (*values.shape[:-4], *lat_size), values.dtype)[(..., *box)] = values
            ranks.barrier()


def hdf5oooxyzt2gridoooxyzt(
    file_name: FileName, lat_size: Sequence[int], device: Any = "cpu", verbose: bool = False
) -> torch.Tensor:
    """This rank's box of the dataset `data`."""
    with h5py.File(file_name, "r") as file:
        data = _dataset(file, "data")
        if data.shape[-4:] != tuple(lat_size):
            raise InputError(f"{file_name}: the field has shape {list(data.shape)}, not [..., *{list(lat_size)}]")
        return _tensor(data[(..., *_box(lat_size))], device)


def save_tensor_h5(tensor: torch.Tensor, file_name: FileName, dataset: str = "data", verbose: bool = False) -> None:
    """Write one process's tensor as it is."""
    with atomic_path(file_name) as temporary, h5py.File(temporary, "w") as file:
        file[dataset] = _host(tensor)


def load_tensor_h5(
    file_name: FileName, dataset: str = "data", device: Any = "cpu", verbose: bool = False
) -> torch.Tensor:
    with h5py.File(file_name, "r") as file:
        return _tensor(_dataset(file, dataset)[...], device)
