"""The checksums of gauge files, in a form that pieces of a file can compute in any order.

All of them are linear in the data. So a piece only folds its sites together, the folds of all pieces and ranks
are combined, and the slow arithmetic runs once, on 60 folded sites.
"""

import zlib
from abc import ABC, abstractmethod

import numpy as np


class Checksum(ABC):
    """For each of its `periods`, a fold has that many rows, and site n is combined into row n % period.

    A row is the 32-bit words of a site's numbers, in this machine's byte order. Sites of zeros count for nothing.
    """

    combine: np.ufunc = np.bitwise_xor
    periods: tuple[int, ...]

    def empty_fold(self, site_bytes: int) -> np.ndarray:
        return np.zeros((sum(self.periods), site_bytes // 4), np.uint32)

    @abstractmethod
    def finish(self, folded: np.ndarray, count: int, dtype: np.dtype) -> tuple[int, ...]:
        """The checksum of a file that has `count` sites of `dtype` numbers."""


class WordSum(Checksum):
    """NERSC: the sum of all 32-bit words."""

    combine = np.add
    periods = (1,)

    def finish(self, folded: np.ndarray, count: int, dtype: np.dtype) -> tuple[int, ...]:
        return (int(folded.sum(dtype=np.uint32)),)


class _Rotated(Checksum):
    """The XOR of words that are rotated by their position, modulo 29 and modulo 31."""

    periods = (29, 31)

    @abstractmethod
    def words(self, folded: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
        """The words to rotate, for one period of folded sites."""

    def finish(self, folded: np.ndarray, count: int, dtype: np.dtype) -> tuple[int, ...]:
        sums = []
        for sites in np.split(folded, self.periods[:1]):
            words = self.words(sites, count, dtype).astype(np.uint64)
            shifted = words << np.arange(len(words), dtype=np.uint64) % len(sites)
            sums.append(int(np.bitwise_xor.reduce(shifted | shifted >> 32)) % 2**32)
        return tuple(sums)


class RotatedWords(_Rotated):
    """MILC: the words are the file's own."""

    def words(self, folded: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
        return folded.ravel()


class RotatedCrcs(_Rotated):
    """SciDAC: the words are the CRC-32 of each site's bytes."""

    def words(self, folded: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
        # crc(a) ^ crc(b) = crc(a ^ b) ^ crc(zeros), so an even number of sites leaves one crc(zeros).
        stored = folded.view(f"u{dtype.itemsize}").astype(f"{dtype.byteorder}u{dtype.itemsize}")
        of_zeros = zlib.crc32(bytes(stored[0].nbytes))
        even = [len(range(first, count, len(stored))) % 2 == 0 for first in range(len(stored))]
        return np.array([zlib.crc32(site.data) ^ of_zeros * is_even for site, is_even in zip(stored, even)])


def show(checksum: tuple[int, ...]) -> str:
    return " ".join(f"{word:08x}" for word in checksum)
