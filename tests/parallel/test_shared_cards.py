"""Ranks learn how many of them are on their card. tests/kernel/test_allocator.py tests the shares on a real one."""

from types import SimpleNamespace

from threaded import on_ranks

import quarkstream as qs
from quarkstream.lattice.transport import share_cards


def test_only_ranks_on_one_card_divide_its_memory():
    devices = [SimpleNamespace(slot=slot, sharers=1) for slot in ("0a", "0b", "0a", None, None)]
    on_ranks(5, lambda: share_cards(qs.world(), devices[qs.world().rank]))
    assert [device.sharers for device in devices] == [2, 1, 2, 1, 1]
