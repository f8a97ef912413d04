"""Turns numbers that lie together for each site into vectors across sites, and back, without leaving the registers."""

from collections.abc import Iterable, Iterator

from quarkstream.devices.cpu.builder import Builder


def runs(offsets: Iterable[int], longest: int) -> Iterator[range]:
    """Split `offsets` into runs of consecutive ones. Each length is a power of two, up to `longest`."""
    left = set(offsets)
    while left:
        start, length = min(left), longest
        while not left.issuperset(range(start, start + length)):
            length //= 2
        left.difference_update(range(start, start + length))
        yield range(start, start + length)


class Transposer:
    """A piece is one lane's run of numbers. Runs of up to 16 bytes need no shuffle between halves of a register."""

    def __init__(self, builder: Builder, scalar: str, width: int) -> None:
        self.builder, self.scalar, self.width = builder, scalar, width

    def to_vectors(self, pieces: list[str], length: int) -> list[str]:
        return self._transposed([self._joined(pieces[row::length], length) for row in range(length)])

    def to_pieces(self, vectors: list[str]) -> list[str]:
        rows, length = self._transposed(vectors), len(vectors)
        starts = range(0, self.width, length)
        return [self._shuffle(row, row, self.width, range(start, start + length)) for start in starts for row in rows]

    def _shuffle(self, a: str, b: str, length: int, lanes: Iterable[int]) -> str:
        mask, vector = [f"i32 {lane}" for lane in lanes], f"<{length} x {self.scalar}>"
        return self.builder.value(f"shufflevector {vector} {a}, {vector} {b}, <{len(mask)} x i32> <{', '.join(mask)}>")

    def _joined(self, pieces: list[str], length: int) -> str:
        while len(pieces) > 1:
            pieces = [self._shuffle(a, b, length, range(2 * length)) for a, b in zip(pieces[::2], pieces[1::2])]
            length *= 2
        return pieces[0]

    def _transposed(self, rows: list[str]) -> list[str]:
        """Each square block of the rows, by perfect shuffles."""
        half, lanes = len(rows) // 2, range(self.width)
        lower = [lane - lane % len(rows) + lane % len(rows) // 2 + lane % 2 * self.width for lane in lanes]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:])
            rows = [self._shuffle(a, b, self.width, (i + skip for i in lower)) for a, b in pairs for skip in (0, half)]
        return rows
