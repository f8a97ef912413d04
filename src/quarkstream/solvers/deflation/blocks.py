"""Many vectors in blocks. A block is a field of one column, so all columns of a solve share it, as they do links."""

from typing import Any

import numpy as np

from quarkstream.devices import Kernel, Scalars
from quarkstream.kernel.algebra import inner
from quarkstream.kernel.ir import F32
from quarkstream.kernel.storage import Element
from quarkstream.kernel.tracer import Site, TracedArray
from quarkstream.lattice import Field

WIDTH = 16


def coefficients(field: Field) -> Scalars:
    """For each column of the field, a number for each vector of a block."""
    return Scalars(field.device, field.columns, Element((WIDTH,)))


@Kernel
def _pack(x: Site, block: TracedArray, vectors: TracedArray) -> None:
    block[x] = [vectors[x, column] for column in range(WIDTH)]


@Kernel
def _unpack(x: Site, block: TracedArray, vectors: TracedArray) -> None:
    for column, vector in enumerate(block[x]):
        vectors[x, column] = vector


def block_element(element: Element) -> Element:
    return Element((WIDTH, *element.shape))


def unpacked(block: Field) -> Field:
    vectors = Field.empty(block.sites, Element(block.element.shape[1:]), F32, WIDTH)
    _unpack(block, vectors, columns=1)
    return vectors


def packed(vectors: Field) -> Field:
    """The block of a field's WIDTH columns."""
    block = Field.empty(vectors.sites, block_element(vectors.element), F32)
    _pack(block, vectors, columns=1)
    return block


@Kernel
def project(x: Site, field: TracedArray, block: TracedArray, overlaps: TracedArray) -> None:
    overlaps.accumulate([inner(vector, field[x]) for vector in block[x]])


@Kernel
def add_combination(x: Site, field: TracedArray, block: TracedArray, weights: Any) -> None:
    field[x] = sum((vector * weight for vector, weight in zip(block[x], weights[x])), field[x])


def overlaps(blocks: list[Field], field: Field) -> np.ndarray:
    """With axes [vector, column]."""
    sums = [coefficients(field) for _ in blocks]
    for block, total in zip(blocks, sums):
        project(field, block, total)
    return np.concatenate([total.get().T for total in sums])
