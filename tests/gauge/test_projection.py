import gauge_oracle
import numpy as np
import oracle
import pytest

import quarkstream as qs
from quarkstream.gauge.projection import project
from quarkstream.gauge.su3 import complete

SHAPE = (8, 8, 8, 8, 3, 3)


@qs.Kernel
def _project(x, out, M, careful):
    out[x] = complete(project(M[x], careful))


def projected(M, careful, device):
    field = qs.Field.from_numpy(np.broadcast_to(M, SHAPE).copy(), device)
    _project(out := field.like(), field, careful)
    return out.to_numpy()


@pytest.mark.parametrize(("dtype", "limit"), [(np.complex128, 1e-11), (np.complex64, 1e-4)])
def test_any_matrix_is_projected_with_care_and_none_wrongly_without(device, dtype, limit):
    M = (oracle.normal(SHAPE) / 3).astype(dtype)
    expected = gauge_oracle.project(M.astype(complex))
    assert abs(projected(M, True, device) - expected).max() < limit
    quick = projected(M, False, device)
    found = np.isfinite(quick).all(axis=(-1, -2))
    assert 0.1 < found.mean() < 1 and abs(quick[found] - expected[found]).max() < limit


@pytest.mark.parametrize(
    ("diagonal", "highest"),
    [((-1, -1, -1), 1.5), ((1, 0.5, 0), 1.5), ((1, 0.9, -0.1), 1.8), ((1j, 1j, 1j), 27**0.5 / 2)],
)
def test_real_negative_and_vanishing_determinants(device, diagonal, highest):
    M = np.diag(diagonal).astype(complex)
    V = projected(M, True, device)[0, 0, 0, 0]
    np.testing.assert_allclose(V @ V.conj().T, np.eye(3), atol=1e-14)
    assert np.vdot(M, V).real == pytest.approx(highest, abs=1e-13)


def test_links_that_sum_to_nothing_are_refused():
    links = np.broadcast_to(np.eye(3, dtype=complex), (4, 2, 2, 2, 2, 3, 3)).copy()
    links[0, :, :, 1] = np.diag([1, -1, -1])  # so that a link and its two staples add up to a matrix of rank 1
    with pytest.raises(qs.ConvergenceError, match="APE smearing met singular links"):
        qs.ape_smear(qs.GaugeField.from_numpy(links, "cpu"), 2.0, 2, "xy")
