import numpy as np
import oracle
import pytest
from threaded import on_ranks

import quarkstream as qs

SITES = (6, 2, 4, 4)
ARRAYS = [
    (qs.GaugeField, (4, *SITES, 3, 3)),
    (qs.Spinor, (*SITES, 4, 3)),
    (qs.Spinor, (3, *SITES, 4, 3)),
    (qs.Propagator, (*SITES, 4, 4, 3, 3)),
    (qs.Field, (*SITES, 5)),
]


@pytest.mark.parametrize(("kind", "shape"), ARRAYS)
def test_numpy_round_trip_keeps_values_and_precision(device, kind, shape):
    array = oracle.normal(shape)
    for given in (array, array.astype(np.complex64), np.asfortranarray(array), array.astype(">c8")):
        result = kind.from_numpy(given, device).to_numpy()
        assert result.dtype == given.dtype.newbyteorder("=")
        assert np.array_equal(result, given)


def test_propagator_columns_are_source_spin_then_colour(device):
    array = oracle.normal((*SITES, 4, 4, 3, 3))
    expected = np.einsum("tzyxsScC->SC", abs(array) ** 2).ravel()
    assert qs.Propagator.from_numpy(array, device).norm2() == pytest.approx(expected, rel=1e-13)


def test_torch_tensors_may_be_views(device):
    torch = pytest.importorskip("torch")
    array = oracle.normal((*SITES, 3, 4))
    for place in {"cpu", device}:
        tensor = torch.from_numpy(array).to(place).requires_grad_().transpose(-1, -2).conj()
        result = qs.Spinor.from_torch(tensor, device).to_torch()
        assert result.device.type == device
        assert np.array_equal(result.cpu().numpy(), oracle.dagger(array))


@pytest.mark.gpu
def test_cupy_arrays_reach_either_device(device):
    import cupy

    array = cupy.asarray(oracle.normal((*SITES, 3, 4)), "complex64").swapaxes(-1, -2)
    result = qs.Spinor.from_cupy(array, device).to_cupy()
    assert result.dtype == array.dtype and bool((result == array).all())


@pytest.mark.parametrize(
    ("kind", "shape", "message"),
    [(qs.GaugeField, (*SITES, 4, 3, 3), "axes"), (qs.Spinor, (3, 2, 2, 2, 4, 3), "even"), (qs.Field, (2, 2), "axes")],
)
def test_wrong_shapes(kind, shape, message):
    with pytest.raises(qs.InputError, match=message):
        kind.from_numpy(np.zeros(shape), "cpu")


def test_wrong_kinds_of_argument():
    lattice = qs.Lattice(SITES, "cpu")
    for make, message in [
        (lambda: qs.Spinor.from_numpy(np.full((*SITES, 4, 3), "1"), "cpu"), "array of numbers"),
        (lambda: qs.Spinor.zeros(SITES), "needs a Lattice"),
        (lambda: qs.Spinor.zeros(lattice, precision=np.float32), "precision such as F64"),
        (lambda: qs.Spinor.zeros(lattice, columns=0), "columns must be"),
    ]:
        with pytest.raises(qs.InputError, match=message):
            make()


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1j * np.inf, 1e200])
def test_links_must_be_finite(device, value):
    links = oracle.links(SITES[::-1])
    even_odd = qs.to_pyquda(qs.GaugeField.from_numpy(links, device))
    links[3, 5, 1, 2, 3, 2, 0] = even_odd[3, 1, 5, 1, 2, 1, 2, 0] = value
    with pytest.raises(qs.InputError, match="links hold NaN, infinite or huge"):
        qs.GaugeField.from_numpy(links, device)
    with pytest.raises(qs.InputError, match="links hold NaN, infinite or huge"):
        qs.from_pyquda(even_odd, device)


def test_every_rank_refuses_a_link_that_one_holds():
    links = oracle.links(SITES[::-1]).astype(np.complex64)
    links[0, 5, 0, 0, 0] = np.nan

    def work():
        with pytest.raises(qs.InputError, match="NaN"):
            qs.GaugeField.from_numpy(links, "cpu")

    on_ranks((1, 1, 1, 2), work)


def test_one_column_has_no_column_axis():
    array = oracle.normal((*SITES, 4, 3))
    assert np.array_equal(qs.Spinor.from_numpy(array[None], "cpu").to_numpy(), array)


@pytest.mark.parametrize(("kind", "shape"), ARRAYS)
def test_a_script_that_passes_whole_arrays_gets_whole_arrays(device, kind, shape):
    array = oracle.normal(shape)

    def work():
        field = kind.from_numpy(array, device)
        assert field.lattice.dims == SITES[::-1] and field.lattice.local_volume < field.lattice.volume
        assert np.array_equal(field.to_numpy(), array)
        again = kind.from_numpy(field.to_numpy(whole=False), lattice=field.lattice)
        assert not (again - field).norm2().any()

    on_ranks((2, 1, 1, 2), work)


@pytest.mark.parametrize(("uniform", "message"), [(False, "differs between ranks"), (True, "shape of a rank's box")])
def test_a_box_is_never_taken_for_a_smaller_lattice(uniform, message):
    def work():
        lattice = qs.Lattice((4, 4, 4, 8), "cpu")
        box = (qs.unit_gauge(lattice) if uniform else qs.random_gauge(lattice, 0.1, seed=1)).to_numpy()
        assert box.shape[1:5] == (4, 4, 4, 4)
        qs.GaugeField.from_numpy(box, "cpu")

    with pytest.raises(qs.InputError, match=message):
        on_ranks(2, work)


def test_all_coordinates_of_a_neighbour_can_be_read(device):
    @qs.Kernel
    def ahead(x, out, coordinates):
        out[x] = [1.0 * n for n in coordinates[x.step(2)]]

    lattice = qs.Lattice((4, 4, 4, 4), device)
    ahead(out := qs.Field.empty(lattice, qs.Element((4,), False)), lattice.coordinates)
    assert (out.to_numpy() == np.roll(np.stack(np.indices(lattice.shape)[::-1], -1), -1, 1)).all()
