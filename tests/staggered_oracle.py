"""Staggered quarks in NumPy, path by path. Links have axes [mu, t, z, y, x, 3, 3], and quarks [t, z, y, x, 3, k]."""

from itertools import permutations, product

import numpy as np


def dagger(matrices):
    return matrices.conj().swapaxes(-1, -2)


def ahead(field, mu, distance=1):
    return np.roll(field, -distance, 3 - mu)


def path(U, steps):
    """The product along steps (direction, sign), from each site."""
    (mu, sign), *rest = steps
    link = U[mu] if sign > 0 else dagger(ahead(U[mu], mu, -1))
    return link @ ahead(path(U, rest), mu, sign) if rest else link


def fat(U, weights, lepage):
    def staple(mu, aside):
        return path(U, [*aside, (mu, 1), *[(nu, -sign) for nu, sign in aside[::-1]]])

    out = np.zeros_like(U)
    for mu in range(4):
        others = [nu for nu in range(4) if nu != mu]
        for depth, weight in enumerate(weights):
            for axes, signs in product(permutations(others, depth), product((1, -1), repeat=depth)):
                out[mu] += weight * staple(mu, list(zip(axes, signs)))
        out[mu] += lepage * sum(staple(mu, [step, step]) for step in product(others, (1, -1)))
    return out


def unitary(V):
    left, _, right = np.linalg.svd(V)
    return left @ right


def links(U, name, epsilon=0, u0=1):
    if name == "naive":
        return U, 0 * U
    if name == "asqtad":
        F, weight = fat(U, [5 / 8, 1 / 16 / u0**2, 1 / 64 / u0**4, 1 / 384 / u0**6], -1 / 16 / u0**4), -1 / 24 / u0**2
    else:
        U = unitary(fat(U, [1 / 8, 1 / 16, 1 / 64, 1 / 384], 0))
        F, weight = fat(U, [1 + epsilon / 8, 1 / 16, 1 / 64, 1 / 384], -1 / 8), -(1 + epsilon) / 24
    return F, weight * np.array([path(U, [(mu, 1)] * 3) for mu in range(4)])


def coordinates(shape):
    """x, y, z and t, each shaped to multiply a field."""
    return np.indices(shape)[::-1, ..., None, None]


def eta(shape):
    x, y, _, t = coordinates(shape)
    return [(-1) ** t, (-1) ** (t + x), (-1) ** (t + x + y), 1]


def dirac(smeared, mass, chi, boundary=(1, 1, 1, -1)):
    shape = chi.shape[:4]
    out = 2 * mass * chi
    for (distance, field), mu in product(zip((1, 3), smeared), range(4)):
        crossings = (coordinates(shape)[mu] + distance) // shape[3 - mu]
        link = field[mu] * eta(shape)[mu] * complex(boundary[mu]) ** crossings
        out = out + link @ ahead(chi, mu, distance) - ahead(dagger(link) @ chi, mu, -distance)
    return out
