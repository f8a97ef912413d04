"""What our HDF5 files share. h5py is imported on use: it takes a tenth of a second, and many jobs never need it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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


def hdf5_bytes(attributes: Mapping[str, Any], datasets: Mapping[str, Sequence[Any]]) -> bytes:
    """A whole file. It is made in memory, since HDF5 itself does not survive a full disk."""
    import h5py

    memory = BytesIO()
    with h5py.File(memory, "w") as file:
        file.attrs.update(attributes, quarkstream=__version__)
        for key, rows in datasets.items():
            if isinstance(rows[0], str):
                file.create_dataset(key, data=list(map(os.fsencode, rows)), dtype=h5py.string_dtype())
            else:
                file[key] = np.array(rows)
    return memory.getvalue()
