"""The CPU reuses the memory of dropped fields, and no other."""

import tracemalloc

import numpy as np

import quarkstream as qs
from quarkstream.devices.cpu.device import CpuDevice

LENGTH = 2**20


def test_a_block_is_reused_only_when_its_last_view_is_gone():
    device = CpuDevice()
    array = device.empty(LENGTH, float)
    array[:], address = 1, array.ctypes.data
    view = array.reshape(4, -1)[1:].view(complex)
    del array
    other = device.empty(LENGTH, float)
    other[:] = 2
    assert np.all(view == 1 + 1j)
    del view
    assert device.empty(2 * LENGTH, np.float32).ctypes.data == address


def test_exported_arrays_outlive_later_fields():
    lattice = qs.Lattice((8, 8, 8, 16), CpuDevice())
    arrays = [qs.random_gauge(lattice, sigma=0.3, seed=seed).to_numpy() for seed in (1, 2, 1)]
    assert np.array_equal(arrays[0], arrays[2])
    assert not np.array_equal(arrays[0], arrays[1])


def test_spare_blocks_do_not_pile_up():
    device = CpuDevice()
    tracemalloc.start()
    try:
        for extra in range(40):
            device.empty(LENGTH + extra, float)
        assert tracemalloc.get_traced_memory()[1] < 2.1 * 8 * LENGTH
    finally:
        tracemalloc.stop()
