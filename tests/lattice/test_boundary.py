"""Boundaries are read from the links, and their weights follow the contract."""

import numpy as np
import pytest

import quarkstream as qs
from quarkstream.gauge.paths import staple
from quarkstream.kernel.storage import COLOUR_MATRIX, COMPLEX, REAL
from quarkstream.lattice import blas

DIMS = (4, 2, 2, 6)


@qs.Kernel
def weigh(x, out, weights, distance):
    out[x] = weights.at(x.step(3, distance))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_boundary_follows_the_links(device):
    lattice = qs.Lattice(DIMS, device)
    U = qs.unit_gauge(lattice)
    assert (U.boundary.name, U.boundary.extent) == ("periodic", 6)
    blas.copy(U, qs.random_gauge(lattice, 0.3, 1, boundary="open"))
    assert (U.boundary.name, U.boundary.extent, U.boundary.quark_times) == ("open", 5, range(1, 5))
    links = qs.random_gauge(lattice, 0.3, 1).to_numpy()
    links[3, -1] = 0
    assert np.array_equal(U.to_numpy(), links)
    links[3, -1, 1, 0, 2] = np.eye(3)
    assert not qs.GaugeField.from_numpy(links, device).boundary.is_open
    assert not qs.GaugeField.zeros(lattice).boundary.is_open
    assert qs.unit_gauge(lattice, qs.F32, "open").boundary.is_open
    with pytest.raises(qs.InputError, match="periodic"):
        qs.unit_gauge(lattice, boundary="closed")


@pytest.mark.parametrize("loopback", [False, True])
def test_weights_of_an_open_field(loopback):
    with qs.divided(loopback=loopback):
        lattice = qs.Lattice(DIMS, "cpu")
    boundary, out = qs.unit_gauge(lattice, boundary="open").boundary, qs.Field.zeros(lattice, REAL)
    for weights, expected in [
        (boundary.links(0), [1, 1, 1, 1, 1, 1]),
        (boundary.links(3), [1, 1, 1, 1, 1, 0]),
        (boundary.loops(0, cG=1.5), [0.75, 1, 1, 1, 1, 0.75]),
        (boundary.loops(2), [1, 1, 1, 1, 0, 0]),
        (boundary.staples(3), [2, 1, 1, 1, 1, 2]),
        (boundary.interior(), [0, 1, 1, 1, 1, 0]),
        (boundary.hops(3, 1), [0, 1, 1, 1, 0, 0]),
        (boundary.hops(3, -1), [0, 0, 1, 1, 1, 0]),
        (boundary.quark_diagonal(1.25), [0, 0.25, 0, 0, 0.25, 0]),
    ]:
        assert weights.by_time(6).tolist() == expected
        for distance in (0, -1):
            weigh(out, weights, distance)
            assert (np.roll(expected, -distance) == out.to_numpy().T).all()


def test_a_periodic_field_costs_kernels_nothing():
    @qs.Kernel
    def scale(x, out, weights, phases):
        out[x] = out[x] * weights.at(x) * phases.at(x, 0)

    lattice = qs.Lattice(DIMS, "cpu")
    boundary = qs.Boundary(lattice)
    trace, buffers, numbers = scale.trace(qs.Field.zeros(lattice, COMPLEX), boundary.loops(0), boundary.phases([1] * 4))
    assert (trace.flops, len(buffers), numbers) == (0, 1, [])


@pytest.mark.parametrize(("name", "in_time"), [("periodic", -1), ("open", 1)])
def test_phases_sit_on_the_links_that_cross(name, in_time):
    @qs.Kernel
    def fill(x, out, phases):
        out[x] = [phases.at(x, 0), phases.at(x, 0, -1), phases.at(x, 3)]

    lattice = qs.Lattice(DIMS, "cpu")
    fill(out := qs.Field.zeros(lattice, qs.Element((3,))), qs.Boundary(lattice, name).phases((1j, 1, 1, -1)))
    expected = np.ones((*lattice.shape, 3), complex)
    expected[..., -1, 0], expected[..., 0, 1], expected[-1, ..., 2] = 1j, -1j, in_time
    assert np.array_equal(out.to_numpy(), expected)


def test_links_of_three_rows_are_taken_as_they_are():
    @qs.Kernel
    def fatten(x, out, links):
        out[x] = staple(links, x, 0, 1, 1)

    lattice = qs.Lattice(DIMS, "cpu")
    a, b = np.random.default_rng(1).normal(size=(2, *lattice.shape, 3, 3, 2)) @ [1, 1j]
    fatten(out := qs.Field.zeros(lattice, COLOUR_MATRIX), [qs.Field.from_numpy(m, "cpu") for m in (a, b)])
    assert np.allclose(out.to_numpy(), b @ np.roll(a, -1, 2) @ np.roll(b, -1, 3).conj().swapaxes(-1, -2))
