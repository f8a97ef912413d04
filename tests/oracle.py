"""The conventions in plain NumPy, with nothing from quarkstream, and seeded random fields."""

import numpy as np

PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# DeGrand and Rossi's basis, for x, y, z and t, by its blocks: [[0, B], [B†, 0]].
_BLOCKS = (1j * PAULI[0], -1j * PAULI[1], 1j * PAULI[2], np.eye(2))
GAMMA = np.array([np.block([[0 * block, block], [block.conj().T, 0 * block]]) for block in _BLOCKS])
GAMMA5 = np.diag([1, 1, -1, -1]).astype(complex)


def gamma(number):
    """Chroma's numbering: bit mu of `number` says whether gamma_mu is a factor."""
    return np.linalg.multi_dot([np.eye(4), *(GAMMA[mu] if number & 2**mu else np.eye(4) for mu in range(4))])


def normal(shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def dagger(matrices):
    return matrices.conj().swapaxes(-1, -2)


def su3(shape, seed=0, roughness=None):
    """Haar-random matrices, or ones within about `roughness` of the identity."""
    noise = normal((*shape, 3, 3), seed)
    q, r = np.linalg.qr(noise if roughness is None else np.eye(3) + roughness * noise)
    diagonal = np.diagonal(r, axis1=-2, axis2=-1)
    q = q * (diagonal / abs(diagonal))[..., None, :]
    return q / np.linalg.det(q)[..., None, None] ** (1 / 3)


def links(dims, seed=0, roughness=None):
    return su3((4, *dims[::-1]), seed, roughness)


def spinor(dims, seed=1, columns=None):
    return normal((*([columns] if columns else []), *dims[::-1], 4, 3), seed)


def shift(field, mu, distance=1):
    """The field at x + distance mu, for an array whose first axes are t, z, y, x."""
    return np.roll(field, -distance, 3 - mu)


def gauge_transform(U, g):
    return np.array([g @ U[mu] @ dagger(shift(g, mu)) for mu in range(4)])


def colour(matrices, psi):
    return np.einsum("tzyxab,...tzyxsb->...tzyxsa", matrices, psi)


def field_strength(U, mu, nu):
    a, b, c, d = U[mu], shift(U[nu], mu), dagger(shift(U[mu], nu)), dagger(U[nu])
    leaves = a @ b @ c @ d + shift(b @ c @ d @ a, mu, -1) + shift(d @ a @ b @ c, nu, -1)
    leaves += shift(shift(c @ d @ a @ b, mu, -1), nu, -1)
    return (leaves - dagger(leaves)) / 8


def dirac(U, psi, mass, csw=0.0, boundary=(1, 1, 1, -1), xi0=1.0, nu=1.0, twisted_mass=0.0):
    if psi.ndim == 7:
        return np.array([dirac(U, column, mass, csw, boundary, xi0, nu, twisted_mass) for column in psi])
    spatial, temporal = np.broadcast_to(csw, 2)
    out = (mass + 1 + 3 * nu / xi0) * psi + 1j * twisted_mass * GAMMA5 @ psi
    for mu in range(4):
        link = U[mu].copy()
        np.moveaxis(link, 3 - mu, 0)[-1] *= boundary[mu]
        forward, backward = colour(link, shift(psi, mu)), shift(colour(dagger(link), psi), mu, -1)
        hops = (np.eye(4) - GAMMA[mu]) @ forward + (np.eye(4) + GAMMA[mu]) @ backward
        out -= (1 if mu == 3 else nu / xi0) / 2 * hops
        for m in range(mu):
            term = GAMMA[m] @ GAMMA[mu] @ colour(field_strength(U, m, mu), psi)
            out -= (temporal if mu == 3 else spatial / xi0) / 2 * term
    return out


def error(value, expected):
    """The relative error in the 2-norm."""
    return np.linalg.norm(np.ravel(value - expected)) / np.linalg.norm(np.ravel(expected))
