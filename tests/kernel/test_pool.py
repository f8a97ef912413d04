"""The CPU reuses the memory of dropped fields, and no other."""

import gc
import tracemalloc

import numpy as np
import psutil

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
    device, process = CpuDevice(), psutil.Process()
    before = process.memory_info().vms
    for extra in range(40):
        device.empty(LENGTH + 1000 * extra, float)
    assert process.memory_info().vms - before < 2.1 * 8 * LENGTH
    del device
    gc.collect()
    assert process.memory_info().vms - before < 0.5 * 8 * LENGTH


def test_blocks_are_split_and_joined():
    device = CpuDevice()
    address = device.empty(3 * LENGTH, float).ctypes.data
    parts = [device.empty(LENGTH, float) for _ in range(3)]
    assert [part.ctypes.data - address for part in parts] == [0, 8 * LENGTH, 16 * LENGTH]
    del parts
    assert device.empty(3 * LENGTH, float).ctypes.data == address


def test_arrays_never_overlap():
    device, random, held = CpuDevice(), np.random.default_rng(0), {}
    for step in range(200):
        if (old := held.pop(slot := random.integers(8), None)) is not None:
            assert np.all(old == old[0]) and old[0] % 8 == slot
        held[slot] = device.empty(random.integers(LENGTH // 8, LENGTH // 2), float)
        held[slot][:] = 8 * step + slot


def test_tracemalloc_sees_fields():
    tracemalloc.start()
    try:
        CpuDevice().empty(LENGTH, float)
        now, peak = tracemalloc.get_traced_memory()
        assert now < 8 * LENGTH <= peak
    finally:
        tracemalloc.stop()


def test_blocks_come_back_where_python_lacks_madv_free(monkeypatch):
    monkeypatch.delattr("mmap.MADV_FREE", raising=False)
    device = CpuDevice()
    assert len({device.empty(LENGTH, float).ctypes.data for _ in range(3)}) == 1
