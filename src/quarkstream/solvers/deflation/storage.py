"""Low modes that users ask for, save and load."""

import os
from pathlib import Path

import numpy as np

from quarkstream.arguments import check_target, require_type, whole_number
from quarkstream.errors import InputError, naming
from quarkstream.files import atomic_path
from quarkstream.kernel.ir import F32
from quarkstream.lattice import Field, Lattice
from quarkstream.solvers.deflation.blocks import WIDTH, block_element, overlaps, unpacked
from quarkstream.solvers.deflation.modes import LowModes
from quarkstream.solvers.deflation.plan import Plan, learnt, search_bytes
from quarkstream.solvers.maps import LinearMap, Shifted
from quarkstream.solvers.memory import require_memory

FORMAT, VERSION = "quarkstream low modes", 1
_MANY_COLUMNS = 48


def _shifted(D: LinearMap, purpose: str) -> Shifted:
    require_type(D, LinearMap, purpose)
    D.update()
    if not (shifted := D.reduced.shifted):
        raise InputError(f"{purpose} needs a staggered operator of positive mass, not this {type(D).__name__}")
    return shifted


def find_low_modes(D: LinearMap, count: int | None = None) -> np.ndarray:
    """Have D keep low modes for its solves at this mass and heavier ones, and return their rough eigenvalues.

    `count` is rounded up to a multiple of 16. By default D keeps those that it has, or finds as many as suit 16
    propagators, which may be none.
    """
    M = _shifted(D, "find_low_modes")
    plan, state = Plan(M, _MANY_COLUMNS, 1e-10), learnt(M.base)
    if count is not None:
        count = whole_number("count", count, 1, min(M.base.space.dimension // 4, 4096))
        count += -count % WIDTH
        require_memory(D.lattice, search_bytes(M.base, count), f"a search for {count} low modes")
        plan.search(count)
    elif not state.modes:
        plan.deflate()
    return state.modes.values.copy() if state.modes else np.zeros(0)


def _own_file(path: str | os.PathLike[str], lattice: Lattice) -> Path:
    ranks = lattice.ranks
    return Path(path if ranks.size == 1 else f"{os.fspath(path)}.{ranks.rank}-of-{ranks.size}")


def _half_of_box(lattice: Lattice, parity: int | None) -> np.ndarray:
    """Which sites [t, z, y, x] a field of this parity has."""
    return (np.indices(lattice.local_shape).sum(0) % 2 == parity) | (parity is None)


def save_low_modes(path: str | os.PathLike[str], D: LinearMap) -> None:
    """Write the low modes that D has to an HDF5 file. Under MPI each rank writes its own."""
    import h5py

    K = _shifted(D, "save_low_modes").base
    if not (modes := learnt(K).modes):
        raise InputError("this operator has no low modes to save: call find_low_modes with a count")
    path, lattice, held = _own_file(path, K.lattice), K.lattice, _half_of_box(K.lattice, K.space.sites.parity)
    with naming(path):
        check_target(path, FORMAT)
    with naming(path), atomic_path(path) as temporary, temporary.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(format=FORMAT, version=VERSION, box=[lattice.dims, lattice.origin, lattice.local_dims])
        file["values"] = modes.values
        for number, block in enumerate(modes.blocks):
            file.create_dataset(f"block{number}", data=block.to_numpy(whole=False)[held], fletcher32=True)


def load_low_modes(path: str | os.PathLike[str], D: LinearMap) -> None:
    """Give D the modes that `save_low_modes` wrote for the same links, on any device and at any mass."""
    import h5py

    K = _shifted(D, "load_low_modes").base
    path, lattice, held = _own_file(path, K.lattice), K.lattice, _half_of_box(K.lattice, K.space.sites.parity)
    element, blocks = block_element(K.space.element), []
    array = np.zeros((*lattice.local_shape, *element.shape), np.complex64)
    try:
        with h5py.File(path) as file:
            if (file.attrs.get("format"), file.attrs.get("version")) != (FORMAT, VERSION):
                raise InputError(f"{path}: not low modes of format version {VERSION}")
            if not np.array_equal(file.attrs["box"], [lattice.dims, lattice.origin, lattice.local_dims]):
                raise InputError(f"{path}: these low modes belong to another lattice")
            values = file["values"][...].reshape(-1, WIDTH)
            for number in range(len(values)):
                array[held] = file[f"block{number}"][...]
                blocks.append(Field.empty(K.space.sites, element, F32))
                blocks[-1].read_from(lattice.device.asarray(array))
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path}: cannot read low modes: {error}") from error
    quotients = overlaps(blocks[:1], K @ unpacked(blocks[0])).diagonal().real
    if not np.allclose(quotients, values[0], rtol=0.02, atol=1e-6):
        raise InputError(f"{path}: these low modes belong to another gauge field or action")
    learnt(K).modes = LowModes(values.ravel(), blocks)
