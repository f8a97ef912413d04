import pytest
from features import compute
from oracle import error
from threaded import on_ranks


@pytest.mark.parametrize(
    "name", ["heatbath", "stout", "symanzik-flow", "loops", "quark-smearing", "nucleon", "open-field"]
)
def test_unequal_boxes_agree_with_one_rank(device, name, tmp_path):
    """tests/features.py has more, and compares them all when it is run under mpiexec."""
    expected = compute(name, tmp_path, device)
    for result in on_ranks((1, 1, 2, 3), lambda: compute(name, tmp_path, device)):
        assert error(result, expected) < 1e-13


def test_domain_wall_quarks_agree_with_one_rank(device, tmp_path):
    expected = compute("mobius", tmp_path, device)
    for result in on_ranks((1, 1, 1, 2), lambda: compute("mobius", tmp_path, device)):
        assert error(result, expected) < 1e-10
