"""The fields of QCD, and the axes of their arrays."""

from math import prod

from quarkstream.errors import InputError
from quarkstream.kernel.storage import LINKS, SPINOR, Element, Layout
from quarkstream.lattice.boundary import Boundary, recognise
from quarkstream.lattice.field import Field


def _expect(name: str, axes: str, shape: tuple[int, ...], fits: bool) -> None:
    if not fits:
        raise InputError(f"a {name} array has axes [{axes}], not shape {shape}")


class GaugeField(Field):
    """SU(3) links. Arrays have axes [mu, t, z, y, x, row, column]. No function changes one in place."""

    ELEMENT = LINKS
    writes = 0
    _site_axis = 1

    @property
    def boundary(self) -> Boundary:
        """Periodic or open in time. It is read from the links each time, so under MPI all ranks must ask together."""
        return recognise(self, self.lattice)

    def _check_values(self) -> None:
        """One pass on the device. Its sum runs over the ranks, so all of them raise."""
        if not self.norm2()[0] < 1e100:  # beyond that, a plaquette overflows
            raise InputError("the links hold NaN, infinite or huge numbers")

    @classmethod
    def _describe_array(cls, shape: tuple[int, ...], is_complex: bool) -> tuple[tuple[int, ...], Element, int]:
        _expect("gauge", "4, t, z, y, x, 3, 3", shape, shape[:1] + shape[5:] == (4, 3, 3))
        return shape[1:5], LINKS, 1

    def _array_format(self) -> tuple[tuple[int, ...], Layout]:
        return (4, *self.lattice.local_shape, 3, 3), Layout.strided(LINKS, (9 * self.lattice.local_volume, 3, 1), 9)


class Spinor(Field):
    """A quark field. Arrays have axes [t, z, y, x, spin, colour], after a leading axis if there are several columns."""

    ELEMENT = SPINOR

    @classmethod
    def _describe_array(cls, shape: tuple[int, ...], is_complex: bool) -> tuple[tuple[int, ...], Element, int]:
        _expect("spinor", "t, z, y, x, 4, 3", shape, len(shape) in (6, 7) and shape[-2:] == (4, 3) and shape[0] > 0)
        return shape[-6:-2], SPINOR, prod(shape[:-6])


class Propagator(Field):
    """Twelve spinors; column 3 s + c comes from source spin s and colour c.

    Arrays have axes [t, z, y, x, sink spin, source spin, sink colour, source colour].
    """

    ELEMENT = SPINOR
    COLUMNS = 12
    _site_axis = 0

    @classmethod
    def _describe_array(cls, shape: tuple[int, ...], is_complex: bool) -> tuple[tuple[int, ...], Element, int]:
        _expect("propagator", "t, z, y, x, 4, 4, 3, 3", shape, shape[4:] == (4, 4, 3, 3))
        return shape[:4], SPINOR, 12

    def _array_format(self) -> tuple[tuple[int, ...], Layout]:
        offsets = Layout.strided(SPINOR, (36, 3), 144).offsets
        return (*self.lattice.local_shape, 4, 4, 3, 3), Layout(offsets, 288, 18, pack=3, column_stride=2)
