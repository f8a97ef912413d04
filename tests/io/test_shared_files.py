"""Ranks on several nodes never have one page of a file open for writing at the same time."""

import mmap
import os
import socket
from collections import defaultdict

import numpy as np
import oracle
import pytest
from threaded import ThreadRanks, on_ranks

import quarkstream as qs
from quarkstream.io import payload

DIMS = (4, 4, 4, 8)


@pytest.mark.parametrize("grid", [(1, 1, 1, 4), (2, 1, 2, 1)])
@pytest.mark.parametrize("name", ["conf.ildg", "conf.oqcd", "quark.h5"])
def test_nodes_share_no_page_between_two_barriers(tmp_path, monkeypatch, grid, name):
    if name == "quark.h5":
        kind, save, array = qs.Propagator, qs.save_propagator, oracle.normal((*DIMS[::-1], 4, 4, 3, 3))
    else:
        kind, save, array = qs.GaugeField, qs.save_gauge, oracle.links(DIMS)
    load = qs.load_propagator if name == "quark.h5" else qs.load_gauge
    save(tmp_path / f"whole.{name}", kind.from_numpy(array, "cpu"))
    barriers, writers, pwrite = defaultdict(int), defaultdict(set), os.pwrite
    running = {}  # one rank runs at a time, with the threads that it starts

    def barrier(ranks):
        ranks.gather(None)
        barriers[ranks.rank] += 1
        running["rank"] = ranks.rank

    def recorded(descriptor, data, position):
        for page in range(position // mmap.PAGESIZE, (position + len(data) - 1) // mmap.PAGESIZE + 1):
            writers[barriers[running["rank"]], page].add(running["rank"] % 3)
        return pwrite(descriptor, data, position)

    def gather(ranks, value, gather=ThreadRanks.gather):
        values = gather(ranks, value)
        running["rank"] = ranks.rank
        return values

    monkeypatch.setattr(payload, "PIECE_BYTES", 30_000)
    monkeypatch.setattr(ThreadRanks, "barrier", barrier)
    monkeypatch.setattr(ThreadRanks, "gather", gather)
    monkeypatch.setattr(os, "pwrite", recorded)
    monkeypatch.setattr(socket, "gethostname", lambda: f"node{running['rank'] % 3}")
    on_ranks(grid, lambda: save(tmp_path / name, load(tmp_path / f"whole.{name}", device="cpu")))
    assert set.union(*writers.values()) == {0, 1, 2} and all(len(nodes) == 1 for nodes in writers.values())
    assert np.array_equal(load(tmp_path / name, device="cpu").to_numpy(), array)
