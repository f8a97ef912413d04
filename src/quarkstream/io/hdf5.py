"""What our HDF5 files share. h5py is imported on use: it takes a tenth of a second, and many jobs never need it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from quarkstream import __version__
from quarkstream.errors import InputError, naming


@contextmanager
def reading_hdf5(path: Path) -> Iterator[Any]:
    """The open file. Its errors name it."""
    import h5py

    with naming(path), path.open("rb"):  # for the system's own words on a missing or forbidden file
        try:
            with h5py.File(path, "r", locking=False) as file:
                yield file
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(f"the file is not HDF5, or is truncated or corrupt ({error})") from None


def items_by_name(group: Any, prefix: str = "", above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """All that lies in a group, under each of its names. h5py's `visititems` gives only the first name."""
    import h5py

    for name in group:
        if isinstance(group.get(name, getlink=True), h5py.HardLink):
            yield prefix + name, (item := group[name])
            if isinstance(item, h5py.Group) and item not in above:
                yield from items_by_name(item, f"{prefix}{name}/", (*above, item))


def _outline(arrays: tuple[tuple[str, np.dtype, tuple[int, ...]], ...]) -> tuple[bytes, list[int | None]]:
    """A file with room for arrays of these names, types and shapes, and where each starts if it is not empty.

    h5py's own `create_dataset` would make property lists, a type and a space anew for each of hundreds.
    """
    from h5py import File, h5d, h5p, h5s, h5t

    creation, linking = h5p.create(h5p.DATASET_CREATE), h5p.create(h5p.LINK_CREATE)
    creation.set_obj_track_times(False)
    creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    linking.set_create_intermediate_group(True)
    stored, space = cache(partial(h5t.py_create, logical=True)), cache(h5s.create_simple)
    memory, offsets = BytesIO(), []
    with File(memory, "w") as file:
        for key, dtype, shape in arrays:
            linking.set_char_encoding(h5t.CSET_ASCII if key.isascii() else h5t.CSET_UTF8)
            offsets.append(
                h5d.create(file.id, key.encode(), stored(dtype), space(shape), creation, linking).get_offset()
            )
    return memory.getvalue(), offsets


_last_outline = lru_cache(maxsize=1)(_outline)


def hdf5_bytes(attributes: Mapping[str, Any], datasets: Mapping[str, Sequence[Any]]) -> bytes:
    """A whole file. It is made in memory, since HDF5 itself does not survive a full disk."""
    import h5py

    arrays = {key: np.array(rows, order="C") for key, rows in datasets.items() if not isinstance(rows[0], str)}
    # A job writes a file of one row for each configuration, and HDF5 takes longer to make a dataset than to fill it.
    outline = _last_outline if all(len(array) == 1 for array in arrays.values()) else _outline
    content, offsets = outline(tuple((key, array.dtype, array.shape) for key, array in arrays.items()))
    memory = BytesIO(content)
    del content
    for array, offset in zip(arrays.values(), offsets):
        if offset is not None:
            memory.seek(offset)
            memory.write(array.data)
    with h5py.File(memory, "r+") as file:
        file.attrs.update(attributes, quarkstream=__version__)
        for key, rows in datasets.items():
            if key not in arrays:
                file.create_dataset(key, data=list(map(os.fsencode, rows)), dtype=h5py.string_dtype())
    return memory.getvalue()
