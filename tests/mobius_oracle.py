"""Domain-wall quarks in plain NumPy, with nothing from quarkstream. Five-dimensional arrays have s first."""

import numpy as np
from oracle import GAMMA5, dirac

PLUS, MINUS = (np.eye(4) + GAMMA5) / 2, (np.eye(4) - GAMMA5) / 2


def by_slice(numbers):
    return np.reshape(numbers, (-1, 1, 1, 1, 1, 1, 1))


def shifted(psi, mass):
    lower, upper = np.roll(psi, 1, 0), np.roll(psi, -1, 0)
    lower[0] *= -mass
    upper[-1] *= -mass
    return PLUS @ lower + MINUS @ upper


def to_phi(psi, mass, b, c):
    return by_slice(b) * psi + by_slice(c) * shifted(psi, mass)


def mobius(U, psi, mass, m5, b, c, **wilson):
    L_psi = shifted(psi, mass)
    own, other = (dirac(U, field, -m5, **wilson) for field in (psi, L_psi))
    return by_slice(b) * own + psi + by_slice(c) * other - L_psi


def lifted(U, eta, ls, m5, c, **wilson):
    chi = np.zeros((ls, *eta.shape), complex)
    chi[0], chi[-1] = PLUS @ eta, MINUS @ eta
    return chi - by_slice(c) * dirac(U, chi, -m5, **wilson)


def to_psi(phi, mass, b, c):
    """By iteration, which needs |c| < |b|."""
    psi = phi
    for _ in range(80):
        psi = (phi - by_slice(c) * shifted(psi, mass)) / by_slice(b)
    return psi


def physical(psi):
    return MINUS @ psi[0] + PLUS @ psi[-1]
