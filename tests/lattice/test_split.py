from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quarkstream as qs
from quarkstream.lattice.split import choose_split


@pytest.mark.parametrize(
    ("dims", "ranks", "extents"),
    [
        ((32, 32, 32, 64), 2, ((32,), (32,), (32,), (32, 32))),
        ((32, 32, 32, 64), 3, ((32,), (32,), (32,), (24, 20, 20))),
        ((24, 16, 16, 16), 3, ((8, 8, 8), (16,), (16,), (16,))),
        ((4, 4, 4, 8), 3, ((4,), (4,), (4,), (4, 2, 2))),
    ],
)
def test_chosen_split(dims, ranks, extents):
    assert choose_split(dims, ranks).extents == extents


@pytest.mark.parametrize(("ranks", "grid", "message"), [(5, None, "over 5 ranks"), (2, (1, 1, 2, 2), "product")])
def test_impossible_splits(ranks, grid, message):
    with pytest.raises(qs.InputError, match=message):
        choose_split((4, 4, 4, 8), ranks, grid)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(*(st.tuples(*[st.integers(*span)] * 4) for span in ((1, 2), (0, 3), (-5, 5))))
def test_each_sender_lists_the_sites_that_its_receiver_expects(grid, spare, displacement):
    dims = tuple(2 * (parts + more) for parts, more in zip(grid, spare))
    split, numbers = choose_split(dims, prod(grid), grid), np.arange(prod(dims)).reshape(dims[::-1])
    shifted = np.roll(numbers, [-d for d in displacement], (3, 2, 1, 0))

    def listed(rank, values, sending):
        box = values[tuple(slice(start, start + size) for start, size in zip(*split.box(rank)))[::-1]]
        faces = split.faces(rank, np.arange(box.size).reshape(box.shape), [displacement], None, sending)
        return {peer: [box.ravel()[face.sites].tolist() for face in some] for peer, some in faces.items()}

    sent = [listed(rank, numbers, True) for rank in range(prod(grid))]
    for rank in range(prod(grid)):
        assert listed(rank, shifted, False) == {peer: faces[rank] for peer, faces in enumerate(sent) if rank in faces}
    assert sum(prod(split.box(rank)[1]) for rank in range(prod(grid))) == prod(dims)
