"""One configuration's results, and what is missing from them.

No result is NaN, so NaN stands for "not measured". A job grows by laying its old results out on its new axes, and
filling the holes.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.errors import ConvergenceError

Record = dict[str, Any]  # the configuration's row of each dataset, by the dataset's path


class Dataset(NamedTuple):
    axes: tuple[Sequence[Hashable], ...] = ()  # the labels along its leading axes, which a job may add to or reorder
    required: bool = True  # whether a hole in it is work to do, which is not so for what only comes with other results


Layout = Mapping[str, Dataset]


def blank(like: Any, shape: tuple[int, ...] | None = None) -> Any:
    """What stands in for missing values of this type."""
    if isinstance(like, str):
        return ""
    like = np.asarray(like)
    return np.full(like.shape if shape is None else shape, np.nan if like.dtype.kind in "fc" else 0, like.dtype)


def laid_out(record: Record, old: Layout, new: Layout) -> Record:
    """`new` has all the labels of `old`."""
    moved = dict(record)
    for key in record.keys() & old.keys():
        if (before := old[key].axes) != (after := new[key].axes):
            moved[key] = blank(record[key], (*map(len, after), *record[key].shape[len(after) :]))
            places = [{label: place for place, label in enumerate(axis)} for axis in after]
            moved[key][np.ix_(*([place[label] for label in axis] for place, axis in zip(places, before)))] = record[key]
    return moved


class Sheet:
    """A record that is being filled in."""

    def __init__(self, layout: Layout, record: Record) -> None:
        self.layout, self.record = layout, record

    def missing(self, key: str) -> np.ndarray:
        """Along the dataset's labelled axes."""
        shape = tuple(map(len, self.layout[key].axes))
        if key not in self.record:
            return np.ones(shape, bool)
        return np.asarray(~np.isfinite(self.record[key]).reshape(*shape, -1).all(axis=-1))

    def is_complete(self) -> bool:
        return not any(self.missing(key).any() for key, dataset in self.layout.items() if dataset.required)

    def put(self, key: str, index: tuple[int, ...], value: Any) -> None:
        """`index` has a place on each labelled axis."""
        if not np.isfinite(value).all():
            raise ConvergenceError(f"{key} is not finite, so nothing is stored")
        if key not in self.record:
            self.record[key] = blank(value, (*map(len, self.layout[key].axes), *np.shape(value)))
        self.record[key][index] = value

    def raise_to(self, key: str, index: tuple[int, ...], value: float) -> None:
        """Keep the greatest."""
        self.put(key, index, np.fmax(self.record[key][index], value) if key in self.record else value)
