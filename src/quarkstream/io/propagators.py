"""Propagators in HDF5, in the layout of QDP++ and Chroma. Qlua's can be read too."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from quarkstream.arguments import check_target
from quarkstream.devices import Device, Kernel, Scalars
from quarkstream.errors import InputError, naming
from quarkstream.files import GAUGE_FIELD, PROPAGATORS, kind_of
from quarkstream.io import checksums
from quarkstream.io.hdf5 import reading_hdf5
from quarkstream.io.header import Header
from quarkstream.io.orders import PROPAGATOR_SITE, PROPAGATOR_SITES, QLUA_SITES, Order
from quarkstream.io.payload import Payload
from quarkstream.io.shared import shared_atomic_path
from quarkstream.kernel import F32, F64
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Lattice, Propagator

DEFAULT_NAME = "propagator"
CHECKSUM = "scidac_checksum"  # a dataset's attribute. Another algorithm would get another name.


def _header(lattice: Lattice, stored: np.dtype, offset: int = 0, order: Order = PROPAGATOR_SITES) -> Header:
    return Header("hdf5", lattice.dims, np.dtype(f"{stored.byteorder}f{stored.itemsize // 2}"), offset, order)


def _checksum(payload: Payload) -> str:
    """Of the numbers in big-endian order, as in a SciDAC file, so that it does not depend on how HDF5 stores them."""
    return checksums.show(payload.checksum(payload.native.newbyteorder(">")))


def _is_propagator(item: Any) -> bool:
    if len(getattr(item, "shape", None) or ()) != 4:
        return False
    site = np.empty(0, item.dtype)
    return site.shape[1:] == PROPAGATOR_SITE and site.dtype.kind == "c"


def _contents(file: Any) -> dict[str, Any]:
    items: dict[str, Any] = {}
    file.visititems(items.__setitem__)
    return items


def _has_more(path: Path, names: list[str]) -> bool:
    """Whether the file holds anything but propagators of these names, which must not stand for anything else."""
    import h5py

    if kind_of(path) is None:
        return False
    with reading_hdf5(path) as file:
        for name in names:
            on_the_way = [file.get(str(parent)) for parent in PurePosixPath(name).parents]
            if (name in file and not _is_propagator(file[name])) or any(hasattr(item, "shape") for item in on_the_way):
                raise InputError(f"{name!r} would overwrite something else in the file: choose another name")
        others = [key for key in file if key not in names and not isinstance(file.get(key), h5py.Datatype)]
        return bool(others or file.attrs)


@contextmanager
def _editing(path: Path) -> Iterator[Any]:
    """Through a Python file, so that a full disk is an ordinary error and not one inside the HDF5 library."""
    import h5py

    with path.open("r+b") as stream, h5py.File(stream, "r+" if path.stat().st_size else "w") as file:
        yield file


def _site_type(file: Any, S: Propagator) -> Any:
    """QDP++ and Qlua keep their types in the file, by name. Another writer's may have the other byte order."""
    word, matrix = "Double" if S.precision is F64 else "Float", np.dtype((S.dtype, (3, 3)))
    site = np.dtype((matrix, (4, 4)))
    types = {f".Complex{word}": S.dtype, f".ColorMatrix{word}3": matrix, f".Propagator{word}3": site}
    for name, dtype in types.items():
        if name not in file:
            file[name] = dtype
    return file[name] if file[name].dtype == site else site


def _reserve(path: Path, propagators: Mapping[str, Propagator], record_xml: str) -> dict[str, int]:
    """Write all but the numbers, and say where those go. Threads and ranks can then write them side by side."""
    import h5py

    offsets = {}
    with _editing(path) as file:
        for name, S in propagators.items():
            file.pop(name, None)
            early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            early.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            dataset = file.create_dataset(name, S.lattice.shape, _site_type(file, S), dcpl=early)
            dataset.attrs["file_xml"] = np.bytes_(b'<?xml version="1.0"?><propagator><id>0</id></propagator>')
            dataset.attrs["record_xml"] = np.bytes_(record_xml.encode())
            offsets[name] = dataset.id.get_offset()
    return offsets


def _write(S: Propagator, path: Path, offset: int, task: str) -> str:
    payload = Payload(_header(S.lattice, S.dtype, offset), S.lattice)
    payload.write(S.to_array().view(payload.native).reshape(-1, payload.box[3], payload.width), path, task)
    return _checksum(payload)


def _stamp(path: Path) -> tuple[int, ...] | None:
    status = path.stat() if path.exists() else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


def _by_name(S: Propagator | Mapping[str, Propagator]) -> dict[str, Propagator]:
    named = S if isinstance(S, Mapping) else {DEFAULT_NAME: S}
    if not named or not all(isinstance(field, Propagator) and field.columns == 12 for field in named.values()):
        raise InputError("save_propagator takes a Propagator, or a dict of them by name")
    paths = [PurePosixPath(str(name).strip("/")) for name in named]
    if not all(path.name and sum(other.is_relative_to(path) for other in paths) == 1 for path in paths):
        raise InputError(f"the names {list(named)} must differ, and none may be empty or another's group")
    return dict(zip(map(str, paths), named.values()))


def save_propagator(
    path: str | os.PathLike[str],
    S: Propagator | Mapping[str, Propagator],
    record_xml: str = '<?xml version="1.0"?><Propagator/>',
) -> None:
    """Write one propagator, in the dataset "propagator", or several, by name, each with a checksum.

    A file of propagators keeps all that it holds under other names. Any other file is refused.
    """
    path = Path(path)
    with naming(path):
        named = _by_name(S)
        check_target(path, PROPAGATORS)
        ranks, before = next(iter(named.values())).lattice.ranks, _stamp(path)
        has_more = _has_more(path, list(named))
        with shared_atomic_path(path, ranks) as temporary:
            if ranks.is_root and has_more:
                shutil.copyfile(path, temporary)
            offsets = ranks.broadcast(_reserve(temporary, named, record_xml) if ranks.is_root else {})
            sums = {name: _write(named[name], temporary, offsets[name], f"Writing {path.name}") for name in named}
            if ranks.is_root:
                with _editing(temporary) as file:
                    for name, checksum in sums.items():
                        file[name].attrs[CHECKSUM] = np.bytes_(checksum.encode())
            if ranks.broadcast(_stamp(path) != before):
                raise InputError("another program wrote to the file meanwhile: give each program its own file")


def _find(file: Any, name: str | None) -> Any:
    found = {key: item for key, item in _contents(file).items() if _is_propagator(item)}
    if name is None and len(found) == 1:
        return found.popitem()[1]
    if (key := (name or DEFAULT_NAME).strip("/")) not in found:
        lacks = f"the file has no propagator {name!r}" if name else "give the name of a propagator"
        raise InputError(f"{lacks}: it has {', '.join(found) or 'none'}")
    return found[key]


def _read(dataset: Any, path: Path, lattice: Lattice, dtype: np.dtype, order: Order) -> tuple[Any, str]:
    """This rank's box on the device, and the checksum. Threads read it without HDF5, if it is stored as in NumPy."""
    import h5py

    stored, offset = np.empty(0, dataset.dtype).dtype, dataset.id.get_offset()
    is_plain = stored.itemsize == dtype.itemsize and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if is_plain and offset is not None and dataset.id.get_storage_size() == dataset.nbytes:
        payload = Payload(_header(lattice, stored, offset, order), lattice)
        array = payload.read(path)
    else:
        payload, per_slice = Payload(_header(lattice, dtype, 0, order), lattice), dataset.shape[1] * dataset.shape[2]

        @lru_cache(maxsize=2)
        def time_slice(index: int) -> np.ndarray:
            return np.asarray(dataset[index], dtype).view(payload.native).reshape(per_slice, -1, payload.width)

        def fill(lines: np.ndarray, first: int) -> None:
            for number, line in enumerate(lines, first):
                line[...] = time_slice(number // per_slice)[number % per_slice]

        array = payload.take(fill, f"Reading {path.name}")
    if order is QLUA_SITES:
        array = array.reshape(*payload.box, -1).transpose(3, 2, 1, 0, 4).copy()
    return array, _checksum(payload)


@Kernel
def _unpack(x: Site, S: Any, array: Any, index: Any, total: Any) -> None:
    S[x] = spinor = array[index[x]]
    total.accumulate(norm2(spinor))


def load_propagator(path: str | os.PathLike[str], name: str | None = None, device: str | Device = "auto") -> Propagator:
    """The dataset `name` in its stored precision, verified if it has a checksum. The layout is QDP++'s or Qlua's.

    `name` may be left out if the file has only one propagator, or one that is called "propagator".
    """
    path = Path(path)
    if kind_of(path) == GAUGE_FIELD:
        raise InputError(f"{path}: the file holds a gauge field, not a propagator")
    with reading_hdf5(path) as file:
        dataset = _find(file, name)
        order = QLUA_SITES if ".kind" in dataset.attrs else PROPAGATOR_SITES
        lattice = Lattice(order.axes(dataset.shape), device)
        lattice.device.require(2 * dataset.dtype.itemsize * lattice.local_volume, f"a propagator on {lattice}")
        precision = F32 if dataset.dtype.itemsize == 144 * 8 else F64
        array, checksum = _read(dataset, path, lattice, np.dtype("c8" if precision is F32 else "c16"), order)
        if (stated := np.bytes_(dataset.attrs.get(CHECKSUM, checksum)).decode("latin-1")) != checksum:
            raise InputError(
                f"the file is corrupt: the checksum of {dataset.name[1:]!r} is {checksum}, but should be {stated}. "
                f"If you changed its numbers yourself, delete its attribute {CHECKSUM}"
            )
        S = Propagator.empty(lattice, precision=precision)
        total = Scalars(lattice.device, S.columns)
        _unpack(S, *S.external(array), total, precision=F64)
        if not np.isfinite(total.get()).all():
            raise InputError("the propagator holds NaN or infinite numbers")
    return S
