"""Files made from an outline hold what h5py itself would write."""

from io import BytesIO

import h5py
import numpy as np
import oracle
import pytest

from quarkstream.io.hdf5 import hdf5_bytes


@pytest.mark.parametrize("count", [1, 3])
def test_each_file_has_its_own_numbers(count):
    for seed in (1, 2):
        numbers = oracle.normal((count, 5, 700), seed)
        datasets = {
            "a/complex": numbers.swapaxes(1, 2),
            "a/é/real": list(numbers.real.astype(np.float32)),
            "dims": [(4, 4, 4, seed)] * count,
            "empty": [[]] * count,
            "truth": [seed == 1] * count,
            "last": numbers.imag,
        }
        content = hdf5_bytes({"seed": seed}, datasets | {"a/names": ["x" * seed] * count})
        with h5py.File(BytesIO(content)) as file, h5py.File(BytesIO(), "w") as plain:
            assert file.attrs["seed"] == seed and list(file["a/names"]) == [b"x" * seed] * count
            for key, rows in datasets.items():
                plain[key] = np.array(rows)
                assert file[key].id.get_type() == plain[key].id.get_type()
                assert np.array_equal(file[key], plain[key])
