"""Checksums, straight from the formats' definitions."""


def rotated_xor(words):
    sums = [0, 0]
    for i, word in enumerate(map(int, words)):
        for which, period in enumerate((29, 31)):
            sums[which] ^= (word << i % period | word >> 32 - i % period) % 2**32
    return tuple(sums)
