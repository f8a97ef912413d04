"""A GPU's allocations are tried again once the memory that is on its way back has arrived."""

import numpy as np
import pytest

import quarkstream as qs

pytestmark = pytest.mark.gpu


def refusing(times):
    import cupy

    allocate, refusals = cupy.cuda.get_allocator(), [cupy.cuda.memory.OutOfMemoryError(1, 1)] * times

    def reluctant(size):
        if refusals:
            raise refusals.pop()
        return allocate(size)

    return cupy.cuda.using_allocator(reluctant)


def test_a_refusal_is_final_only_the_second_time():
    device = qs.get_device("cuda")
    with refusing(1):
        assert device.empty(1000, np.float32).nbytes == 4000
    with refusing(2), pytest.raises(qs.OutOfMemoryError, match="cannot allocate"):
        device.empty(1000, np.float32)


def test_cupy_is_patient_only_where_it_is_asked_to_be():
    device = qs.get_device("cuda")
    with refusing(1), device.managing_memory():
        assert device.xp.arange(4).get().tolist() == [0, 1, 2, 3]
    with refusing(1), pytest.raises(MemoryError):
        device.xp.arange(4)


def test_a_rank_claims_only_its_share_of_the_card(monkeypatch):
    device = qs.get_device("cuda")
    monkeypatch.setattr(device, "sharers", 4)
    before, total = device.room_for(np.inf), device.xp.cuda.runtime.memGetInfo()[1]
    assert 0 < before < total / 4
    held = [device.empty(size, np.uint8) for size in (total // 16, total // 64)]  # one from each pool
    assert before - device.free_bytes() == pytest.approx(sum(array.nbytes for array in held), rel=0.01)
    with pytest.raises(qs.OutOfMemoryError):
        device.require(total / 4, "a field")
