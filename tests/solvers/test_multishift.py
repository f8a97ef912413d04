import numpy as np
import oracle
import pytest
from oracle import GAMMA5

import quarkstream as qs

DIMS = (4, 4, 2, 6)
LINKS = oracle.links(DIMS, roughness=0.4)
SHIFTS = [0.3, 0, 1e4, 0.01, 0.3]


def operator(device):
    return qs.WilsonClover(qs.GaugeField.from_numpy(LINKS, device), mass=-0.2, csw=1.2)


@pytest.mark.parametrize("tol", [1e-6, 1e-14])
def test_true_residual_of_every_shift_and_column(device, tol):
    source = oracle.spinor(DIMS, columns=3) * np.reshape([1e-20, 0, 1e20], (3, 1, 1, 1, 1, 1, 1))
    solutions = qs.multishift_cg(operator(device), qs.Spinor.from_numpy(source, device), SHIFTS, tol)
    for shift, solution in zip(SHIFTS, solutions, strict=True):
        x = solution.to_numpy()
        found = GAMMA5 @ oracle.dirac(LINKS, GAMMA5 @ oracle.dirac(LINKS, x, -0.2, 1.2), -0.2, 1.2) + shift * x
        assert not x[1].any()
        assert max(oracle.error(found[column], source[column]) for column in (0, 2)) <= tol


@pytest.mark.parametrize("options", [{"tol": 1e-18}, {"max_iterations": 10}])
def test_a_miss_raises(options):
    source = qs.Spinor.from_numpy(oracle.spinor(DIMS, columns=3), "cpu")
    with pytest.raises(qs.ConvergenceError, match=r"for the shift 0\.3"):
        qs.multishift_cg(operator("cpu"), source, SHIFTS, **options)


def test_bad_arguments():
    source = qs.Spinor.from_numpy(oracle.spinor(DIMS, columns=3), "cpu")
    for shifts in ([], [-0.1], [np.nan], 0.1, [1j]):
        with pytest.raises(qs.InputError, match="shifts"):
            qs.multishift_cg(operator("cpu"), source, shifts)
    with pytest.raises(qs.InputError, match="not finite"):
        qs.multishift_cg(operator("cpu"), source * np.nan, SHIFTS)
