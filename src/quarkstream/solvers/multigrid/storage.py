"""Saved multigrid set-ups: the near-null vectors of each level, with a fingerprint of their gauge field."""

import os
from collections.abc import Sequence
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream.arguments import check_target
from quarkstream.errors import InputError, naming
from quarkstream.files import atomic_path
from quarkstream.kernel.ir import F32
from quarkstream.kernel.storage import LINKS, SPINOR
from quarkstream.lattice import Field, GaugeField, blas
from quarkstream.lattice.random import fill_with_signs
from quarkstream.solvers.multigrid.plan import Coarsening

FORMAT, VERSION = "quarkstream multigrid", 1


def _fingerprint(U: GaugeField) -> complex:
    """A random projection of the links: the same on every device up to rounding, and changed by any link."""
    signs = Field.empty(U.lattice, LINKS, F32)
    fill_with_signs(signs, seed=4)
    return complex(blas.inner(signs, U)[0])


def _own_file(path: str | os.PathLike[str], U: GaugeField) -> Path:
    ranks = U.lattice.ranks
    return Path(path if ranks.size == 1 else f"{os.fspath(path)}.{ranks.rank}-of-{ranks.size}")


def _box(U: GaugeField) -> list[tuple[int, ...]]:
    return [U.lattice.dims, U.lattice.origin, U.lattice.local_dims]


def _shapes(U: GaugeField, plan: Sequence[Coarsening]) -> list[tuple[int, ...]]:
    """Of each level's vectors."""
    coarse = [(prod(finer.dims), 2 * finer.vectors, step.vectors) for finer, step in pairwise(plan)]
    return [(plan[0].vectors if plan else 0, *U.lattice.local_shape, 4, 3, 2), *coarse]


def save_setup(
    path: str | os.PathLike[str], U: GaugeField, plan: Sequence[Coarsening], fine: Field, coarse: Sequence[Any]
) -> None:
    import h5py

    path, device, fingerprint = _own_file(path, U), U.device, _fingerprint(U)
    with naming(path):
        check_target(path, FORMAT)
    rounded = device.empty(24 * fine.columns * U.lattice.local_volume, np.float16)
    fine.write_to(rounded)
    # Through a Python file, so that a full disk is an ordinary error and not one inside the HDF5 library.
    with naming(path), atomic_path(path) as temporary, temporary.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(format=FORMAT, version=VERSION, box=_box(U), fingerprint=fingerprint)
        arrays = [rounded.reshape(_shapes(U, plan)[0]), *coarse]
        for level, (step, array) in enumerate(zip(plan, arrays)):
            vectors = file.create_dataset(f"level{level}", data=device.to_host(array), fletcher32=True)
            vectors.attrs.update(step._asdict())


def load_setup(path: str | os.PathLike[str], U: GaugeField) -> tuple[list[Coarsening], list[Any]]:
    import h5py

    path, device, fingerprint = _own_file(path, U), U.device, _fingerprint(U)
    try:
        with h5py.File(path) as file:
            if (file.attrs.get("format"), file.attrs.get("version")) != (FORMAT, VERSION):
                raise InputError(f"{path}: not a multigrid set-up of format version {VERSION}")
            same_links = abs(file.attrs["fingerprint"] - fingerprint) < 1e-9 * U.lattice.volume**0.5
            if not (same_links and np.array_equal(file.attrs["box"], _box(U))):
                raise InputError(f"{path}: this multigrid set-up belongs to another gauge field")
            levels = [file[f"level{level}"] for level in range(len(file))]
            plan = [Coarsening(*(level.attrs[name].tolist() for name in Coarsening._fields)) for level in levels]
            arrays = [device.asarray(level[...]) for level in levels]
    except (OSError, KeyError, AttributeError) as error:
        raise InputError(f"{path}: cannot read a multigrid set-up: {error}") from error
    if [array.shape for array in arrays] != _shapes(U, plan):
        raise InputError(f"{path}: this multigrid set-up is damaged: its vectors do not fit its levels")
    fine = Field.empty(U.lattice, SPINOR, device.fastest, plan[0].vectors)
    fine.read_from(arrays[0])
    if not (np.isfinite(fine.norm2()).all() and all(device.xp.isfinite(array).all() for array in arrays[1:])):
        raise InputError(f"{path}: this multigrid set-up is damaged: its vectors are not all finite")
    return [step._replace(dims=tuple(step.dims)) for step in plan], [fine, *arrays[1:]]
