"""Fields and finite differences for the tests of forces."""

import numpy as np
from scipy.linalg import expm

import quarkstream as qs


def field_with(boundary, device="cpu", dims=(4, 4, 4, 8), sigma=0.2):
    links = qs.random_gauge(qs.Lattice(dims, device), sigma, seed=1).to_numpy(whole=True)
    if boundary == "open":
        links[3, -1] = 0
    return qs.GaugeField.from_numpy(links, device)


def slope_of(action, force, U, step=1e-3):
    """The derivative of `action` along a random direction: from the force, and by a fourth-order difference."""
    links, rng = U.to_numpy(whole=True), np.random.default_rng(5)
    X = rng.normal(size=links.shape) + 1j * rng.normal(size=links.shape)
    X = (X - X.conj().swapaxes(-1, -2)) / 4
    X -= np.eye(3) * np.trace(X, axis1=-1, axis2=-2)[..., None, None] / 3
    S = {n: action(qs.GaugeField.from_numpy(expm(n * step * X) @ links, U.device)) for n in (-2, -1, 1, 2)}
    return 2 * np.vdot(force.to_numpy(whole=True), X).real, (8 * (S[1] - S[-1]) - S[2] + S[-2]) / (12 * step)
