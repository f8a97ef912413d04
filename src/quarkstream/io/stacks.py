"""One large complex array in a file, row by row: as .npy, or in HDF5 with a CRC-32 for each row."""

import errno
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream import __version__
from quarkstream.arguments import check_target
from quarkstream.errors import InputError, naming
from quarkstream.files import atomic_path, npy_kind
from quarkstream.io.hdf5 import reading_hdf5
from quarkstream.lattice.ranks import Ranks

VERSION = 1
_TYPE = np.dtype("<c16")


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _write_npy(path: Path, shape: tuple[int, ...], rows: Iterable[np.ndarray]) -> None:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": _TYPE.str, "fortran_order": False, "shape": shape})
        for row in rows:
            file.write(row.data)


def _write_hdf5(
    path: Path, kind: str, shape: tuple[int, ...], rows: Iterable[np.ndarray], extras: Mapping[str, np.ndarray]
) -> None:
    import h5py

    with h5py.File(path, "w", libver="v110", locking=False) as file:  # from this version, metadata has checksums
        file.attrs.update(format=kind, version=VERSION, quarkstream=__version__)
        for key, array in extras.items():
            file.create_dataset(key, data=array).attrs["crc32"] = _checksum(array)
        values, checksums = file.create_dataset("values", shape, _TYPE), []
        for place, row in enumerate(rows):
            values[place] = row
            checksums.append(_checksum(row))
        values.attrs["crc32"] = checksums


def write_stack(
    path: Path,
    kind: str,
    shape: tuple[int, ...],
    rows: Iterable[np.ndarray],
    extras: Mapping[str, np.ndarray],
    description: Mapping[str, Any],
    ranks: Ranks,
) -> None:
    """All ranks go through the rows, and the first writes them. Only HDF5 holds the extras and the description."""
    with naming(path):
        check_target(path, npy_kind(shape) if is_npy(path) else kind)
        # HDF5 itself does not survive a full disk.
        if shutil.disk_usage(path.parent).free < _TYPE.itemsize * prod(shape) + 2**20:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        ranks.barrier()
        rows = (np.ascontiguousarray(row, _TYPE) for row in rows)
        if ranks.is_root:
            with atomic_path(path) as temporary:
                if is_npy(path):
                    _write_npy(temporary, shape, rows)
                else:
                    text = np.frombuffer(json.dumps(description).encode(), np.uint8)
                    _write_hdf5(temporary, kind, shape, rows, {**extras, "description": text})
        for _ in rows:
            pass
    ranks.barrier()


@dataclass(frozen=True)
class Stack:
    shape: tuple[int, ...]
    read: Callable[[int], np.ndarray]
    extras: Mapping[str, np.ndarray]
    description: Mapping[str, Any]

    def __getitem__(self, row: int) -> np.ndarray:
        values = np.asarray(self.read(row), complex)
        if not np.isfinite(values).all():
            raise InputError("it holds numbers that are not finite")
        return values


def _verified(array: np.ndarray, checksum: int) -> np.ndarray:
    if _checksum(array) != checksum:
        raise InputError("the file is corrupt: a checksum does not match")
    return array


def _open_npy(path: Path) -> Stack:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise InputError(f"the file is not a .npy array, or is truncated ({error})") from None
    if array.dtype.kind != "c" or not array.size:
        raise InputError(f"it holds {array.size} numbers of type {array.dtype}, not complex ones")
    return Stack(array.shape, array.__getitem__, {}, {})


@contextmanager
def reading_stack(path: Path, kind: str) -> Iterator[Stack]:
    """Errors in the block name the file."""
    if is_npy(path):
        with naming(path):
            yield _open_npy(path)
        return
    with reading_hdf5(path) as file:
        if (stated := file.attrs.get("format", "other data")) != kind:
            raise InputError(f"the file holds {stated}, not {kind}")
        if (version := file.attrs["version"]) != VERSION:
            raise InputError(f"the file has version {version}, but this quarkstream reads {VERSION}: upgrade it")
        ours = (key for key in file if key != "values" and "crc32" in file[key].attrs)
        extras = {key: _verified(file[key][()], file[key].attrs["crc32"]) for key in ours}
        values, checksums = file["values"], file["values"].attrs["crc32"]
        description = json.loads(extras.pop("description").tobytes())
        yield Stack(values.shape, lambda row: _verified(values[row], checksums[row]), extras, description)
