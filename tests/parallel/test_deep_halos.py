"""Kernels that reach three sites, as a staggered hop does, and kernels that read other columns."""

import numpy as np
import pytest
import standin
from oracle import error
from threaded import on_ranks

import quarkstream as qs
from quarkstream.devices import Kernel, Scalars
from quarkstream.kernel.algebra import norm2
from quarkstream.kernel.storage import Element
from quarkstream.lattice import blas

VECTOR, MATRIX = Element((3,), True), Element((3, 3), True)
ROW_BYTES = 48  # of a colour vector in double precision


def random(dims, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*dims[::-1], *shape, 2)).view(complex)[..., 0]


def field_of(values, lattice, element):
    """From an array [t, z, y, x, *element, column]."""
    box = np.moveaxis(values[lattice.box], -1, 0)
    return qs.Field.from_numpy(box if len(box) > 1 else box[0], lattice=lattice, element=element)


@Kernel
def hop(x, out, psi, links, total, directions, back_links_are_here):
    result = 0
    for mu in directions:
        for distance, U in zip((1, 3), links):
            ahead, behind = x.step(mu, distance), x.step(mu, -distance)
            back = U[x if back_links_are_here else behind]
            result = result + U[x] @ psi[ahead] - back.conj().T @ psi[behind]
    out[x] = result
    total.accumulate(norm2(result))


def expected_hop(psi, links, directions, back_links_are_here):
    result = 0
    for axis in (3 - mu for mu in directions):
        for distance, U in zip((1, 3), links[..., 0]):
            back = (U if back_links_are_here else np.roll(U, distance, axis)).conj().swapaxes(-1, -2)
            result = result + U @ np.roll(psi, -distance, axis) - back @ np.roll(psi, distance, axis)
    return result


def run_hop(device, dims, directions, back_links_are_here=False, columns=2):
    """The bytes that one parity sends, after checking both."""
    psi, links = random(dims, 3, columns), np.array([random(dims, 3, 3, 1, seed=seed) for seed in (1, 2)])
    lattice = qs.Lattice(dims, device)
    source, U = field_of(psi, lattice, VECTOR), tuple(field_of(part, lattice, MATRIX) for part in links)
    result, total, norms = source.like(), Scalars(lattice.device, columns), 0
    for here, there in (lattice.parity, lattice.parity[::-1]):
        out, half = (qs.Field.zeros(sites, VECTOR, qs.F64, columns) for sites in (here, there))
        blas.copy(half, source)
        before = getattr(lattice.ranks, "bytes_sent", 0)
        hop(out, half, U, total, directions, back_links_are_here)
        sent, norms = getattr(lattice.ranks, "bytes_sent", 0) - before, norms + total.get()
        blas.copy(result, out, over=here)
    expected = expected_hop(psi, links, directions, back_links_are_here)
    assert error(np.moveaxis(result.to_numpy(whole=True), 0, -1), expected) < 1e-14
    assert norms == pytest.approx((abs(expected) ** 2).sum(axis=(0, 1, 2, 3, 4)), rel=1e-13)
    return sent


@pytest.mark.parametrize(
    ("dims", "grid"), [((4, 4, 4, 4), (1, 1, 2, 2)), ((4, 4, 8, 8), (1, 1, 2, 3)), ((4, 4, 4, 8), (1, 1, 1, 4))]
)
def test_boxes_thinner_than_the_reach(device, dims, grid):
    on_ranks(grid, lambda: run_hop(device, dims, (2, 3)))


@pytest.mark.parametrize(
    ("times", "ranks", "back_links_are_here", "slices"),
    [(24, 3, True, 3 + 3), (12, 3, True, 3 + 3), (10, 5, True, 3 + 3), (24, 3, False, 3 + 4), (8, 2, True, 4)],
)
def test_each_slice_travels_once(times, ranks, back_links_are_here, slices):
    """A sender applies its own links, which differ for one step and three. Two ranks need all four of each other's."""
    sent = on_ranks((1, 1, 1, ranks), lambda: run_hop("cpu", (4, 4, 4, times), (3,), back_links_are_here))
    assert sent == [slices * 4**3 // 2 * 2 * ROW_BYTES] * ranks


@pytest.mark.parametrize("on_gpu_layout", [False, True])
def test_the_interior_runs_while_three_slices_travel(monkeypatch, on_gpu_layout):
    device, dims, events = standin.GpuStandIn() if on_gpu_layout else qs.get_device("cpu"), (4, 4, 4, 48), []
    bind = device.bind

    def noting(trace, sites, *arguments):
        events.extend([sites.count] * (trace.name.startswith("hop") and "pack" not in trace.name))
        return bind(trace, sites, *arguments)

    monkeypatch.setattr(device, "bind", noting)
    on_ranks((1, 1, 1, 2), lambda: run_hop(device, dims, (3,)))
    waiting = 6 if on_gpu_layout or device.lanes < 16 else 12  # sixteen lanes pair each slice with one in the middle
    assert events[0] == (24 - waiting) * 32 and set(events) == {(24 - waiting) * 32, waiting * 32}


@Kernel
def mix_columns(x, out, psi, shifts, manner):
    y, n = x.step(3), x.columns
    if manner == "fixed":
        out[x] = psi[y, 1]
    elif manner == "cyclic":
        out[x] = sum(psi[y, (x.column + k) % n] * psi[x][k] for k in range(3))
    else:
        out[x] = psi[y, (x.column + shifts[x][3]) % n]


@pytest.mark.parametrize(("manner", "rows"), [("fixed", 1), ("cyclic", 4), ("by site", 4)])
def test_other_columns_arrive_and_travel_once(device, manner, rows):
    dims = (4, 4, 4, 8)
    psi = random(dims, 3, 4)
    ahead = np.roll(psi, -1, 0)
    expected = {
        "fixed": ahead[..., [1] * 4],
        "cyclic": sum(np.roll(ahead, -k, -1) * psi[..., k : k + 1, :] for k in range(3)),
        "by site": np.stack([np.roll(ahead[t], -t, -1) for t in range(8)]),
    }[manner]

    def work():
        lattice = qs.Lattice(dims, device)
        source = field_of(psi, lattice, VECTOR)
        out, before = source.like(), lattice.ranks.bytes_sent
        mix_columns(out, source, lattice.coordinates, manner)
        assert lattice.ranks.bytes_sent - before == 4**3 * rows * ROW_BYTES
        assert error(np.moveaxis(out.to_numpy(whole=True), 0, -1), expected) < 1e-15

    on_ranks((1, 1, 1, 3), work)


def test_other_columns_of_16_bit_pairs():
    device, dims = standin.GpuStandIn(), (4, 4, 4, 8)
    psi = random(dims, 3, 4)

    def work():
        source = field_of(psi, qs.Lattice(dims, device), VECTOR).copy(qs.F16)
        out = source.like()
        mix_columns(out, source, source.lattice.coordinates, "cyclic")
        return out.to_numpy(whole=True)

    assert np.array_equal(on_ranks(3, work)[0], work())
