"""Propagators in HDF5, in the layout of QDP++ and Chroma."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream import progress
from quarkstream.arguments import check_target
from quarkstream.devices import Device, Kernel, Scalars
from quarkstream.errors import InputError, naming
from quarkstream.files import PROPAGATORS
from quarkstream.io.checksums import NoChecksum
from quarkstream.io.hdf5 import reading_hdf5
from quarkstream.io.header import Header
from quarkstream.io.orders import Order
from quarkstream.io.payload import Payload
from quarkstream.io.save import shared_atomic_path
from quarkstream.kernel import F32, F64, Element
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Lattice, Propagator

_SITE = (4, 4, 3, 3)


class _Sites(Order):
    element = Element(_SITE)


def _payload(lattice: Lattice, stored: np.dtype, offset: int) -> Payload:
    real = np.dtype(f"{stored.byteorder}f{stored.itemsize // 2}")
    return Payload(Header("hdf5", lattice.dims, real, offset, _Sites(), NoChecksum()), lattice)


def _reserve(path: Path, propagators: Mapping[str, Propagator], record_xml: str) -> dict[str, int]:
    """Write all but the numbers, and say where those go. Threads and ranks can then write them side by side."""
    import h5py

    offsets = {}
    with path.open("r+b") as stream, h5py.File(stream, "w") as file:
        for name, S in propagators.items():
            word = "Double" if S.precision is F64 else "Float"
            if f".Propagator{word}3" not in file:
                file[f".Complex{word}"] = S.dtype
                file[f".ColorMatrix{word}3"] = matrix = np.dtype((S.dtype, (3, 3)))
                file[f".Propagator{word}3"] = np.dtype((matrix, (4, 4)))
            early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            kind = file[f".Propagator{word}3"]
            dataset = file.create_dataset(name, S.lattice.shape, kind, dcpl=early, fill_time="never")
            dataset.attrs["file_xml"] = np.bytes_(b'<?xml version="1.0"?><propagator><id>0</id></propagator>')
            dataset.attrs["record_xml"] = np.bytes_(record_xml.encode())
            offsets[name] = dataset.id.get_offset()
    return offsets


def save_propagator(
    path: str | os.PathLike[str],
    S: Propagator | Mapping[str, Propagator],
    record_xml: str = '<?xml version="1.0"?><Propagator/>',
) -> None:
    """Write a new file with one propagator, in the dataset "propagator", or with several, by name."""
    path, named = Path(path), S if isinstance(S, Mapping) else {"propagator": S}
    with naming(path):
        if not named or not all(isinstance(field, Propagator) and field.columns == 12 for field in named.values()):
            raise InputError("save_propagator takes a Propagator, or a dict of them by name")
        check_target(path, PROPAGATORS)
        ranks = next(iter(named.values())).lattice.ranks
        with shared_atomic_path(path, ranks) as temporary:
            offsets = ranks.broadcast(_reserve(temporary, named, record_xml) if ranks.is_root else {})
            for name, field in named.items():
                payload = _payload(field.lattice, field.dtype, offsets[name])
                array = field.to_array().view(payload.native).reshape(-1, payload.box[3], payload.width)
                payload.write(array, temporary, f"Writing {path.name}")


def _find(file: Any, name: str | None) -> Any:
    found = {}

    def visit(key: str, item: Any) -> None:
        if len(getattr(item, "shape", None) or ()) == 4:
            site = np.empty(0, item.dtype)
            if site.shape[1:] == _SITE and site.dtype.kind == "c":
                found[key] = item

    file.visititems(visit)
    if name is None and len(found) == 1:
        return found.popitem()[1]
    if name is None or name.strip("/") not in found:
        lacks = f"the file has no propagator {name!r}" if name else "give the name of a propagator"
        raise InputError(f"{lacks}: it has {', '.join(found) or 'none'}")
    return found[name.strip("/")]


def _read(dataset: Any, path: Path, lattice: Lattice, dtype: np.dtype) -> Any:
    """This rank's box as a device array. Threads read it without HDF5, if the file holds it as NumPy would."""
    import h5py

    stored, offset = np.empty(0, dataset.dtype).dtype, dataset.id.get_offset()
    is_plain = stored.itemsize == dtype.itemsize and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if is_plain and offset is not None and dataset.id.get_storage_size() == dataset.nbytes:
        return _payload(lattice, stored, offset).read(path)
    array = lattice.device.empty(144 * lattice.local_volume, dtype).reshape(*lattice.local_shape, *_SITE)
    for t in range(len(array)):
        array[t] = lattice.device.asarray(np.asarray(dataset[(lattice.origin[3] + t, *lattice.box[1:])], dtype))
        progress.report(f"Reading {path.name}", (t + 1) / len(array))
    return array


@Kernel
def _unpack(x: Site, S: Any, array: Any, index: Any, total: Any) -> None:
    S[x] = spinor = array[index[x]]
    total.accumulate(norm2(spinor))


def load_propagator(path: str | os.PathLike[str], name: str | None = None, device: str | Device = "auto") -> Propagator:
    """The dataset `name`, which may be left out if the file has only one propagator, in its stored precision."""
    path = Path(path)
    with reading_hdf5(path) as file:
        dataset = _find(file, name)
        lattice = Lattice(dataset.shape[::-1], device)
        lattice.device.require(2 * dataset.dtype.itemsize * lattice.local_volume, f"a propagator on {lattice}")
        S = Propagator.empty(lattice, precision=F32 if dataset.dtype.itemsize == 144 * 8 else F64)
        total = Scalars(lattice.device, S.columns)
        _unpack(S, *S.external(_read(dataset, path, lattice, S.dtype)), total, precision=F64)
        if not np.isfinite(total.get()).all():
            raise InputError("the propagator holds NaN or infinite numbers")
    return S
