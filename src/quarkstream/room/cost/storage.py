"""How a model's weights or cache are stored, which need not be how they are multiplied."""

from typing import NamedTuple

from quarkstream.errors import InputError
from quarkstream.room.gemm.formats import NAMES, Format


class Storage(NamedTuple):
    name: str
    bytes: float  # of one number, with its share of scales and zero points
    arithmetic: str = ""  # the type of both factors of a product; without it, the weights are expanded to 16 bits

    @classmethod
    def named(cls, name: str) -> "Storage":
        if known := QUANTISED.get(name.lower()):
            return known
        try:
            form = Format.named(name)
        except InputError:
            raise InputError(f"unknown data type {name!r}: choose from {', '.join([*NAMES, *QUANTISED])}") from None
        return cls(str(form), form.bytes, str(form))

    def __str__(self) -> str:
        return self.name


def integers(bits: float, group: int = 128) -> Storage:
    """Weights alone. Each `group` of them has a 16-bit scale and a zero point; 0 is a scale for each row."""
    return Storage(f"w{bits:g}a16", bits / 8 + (group and (2 + bits / 8) / group))


SIXTEEN_BITS = Storage("16 bits", 2)  # whichever such type the machine has
QUANTISED = {
    "w8a8": Storage("int8", 1, "int8"),
    "w8a16": integers(8, 0),
    "w4a16": integers(4),
    "int4": integers(4),
    "nvfp4": Storage("nvfp4", 4 / 8 + 1 / 16, "fp4"),
}
