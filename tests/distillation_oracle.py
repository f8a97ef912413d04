"""Distillation's definitions, and correlators from the exact inverse, in plain NumPy."""

from itertools import permutations, product

import numpy as np
import oracle

EPSILON = np.array([np.linalg.det(np.eye(3)[list(index)]) for index in product(range(3), repeat=3)]).reshape(3, 3, 3)


def inverse(U, **action):
    """[t, t0] of matrices over (z, y, x, spin, colour)."""
    size, times = 12 * U[0, ..., 0, 0].size, U.shape[1]
    D = oracle.dirac(U, np.eye(size).reshape(size, *U.shape[1:5], 4, 3), **action).reshape(size, size).T
    return np.linalg.inv(D).reshape(times, size // times, times, -1).swapaxes(1, 2)


def wave(shape, momentum):
    """[z, y, x]"""
    return np.exp(2j * np.pi * np.tensordot(np.divide(momentum[::-1], shape), np.indices(shape), 1))


def nabla(U, V, path, phases=(1, 1, 1)):
    """On vectors [t, z, y, x, colour, n]."""
    for mu in map("xyz".index, path):
        link = U[mu].copy()
        np.moveaxis(link, 3 - mu, 0)[-1] *= phases[mu]
        V = link @ oracle.shift(V, mu) - oracle.shift(oracle.dagger(link) @ V, mu, -1)
    return V


def meson_elemental(U, V, path, momentum, phases=(1, 1, 1)):
    """With up to two derivatives."""

    def between(left, right):
        bra, ket = nabla(U, V, left, phases).conj(), nabla(U, V, right, phases)
        return np.einsum("zyx,tzyxcm,tzyxcn->tmn", wave(V.shape[1:4], momentum), bra, ket)

    if len(path) < 2:
        return between(path, "") - between("", path) if path else between("", "")
    a, b = path
    return between(b + a, "") - between(a, b) - between(b, a) + between("", a + b)


def baryon_elemental(U, V, paths, momentum, phases=(1, 1, 1)):
    legs = [nabla(U, V, path, phases) for path in paths]
    return np.einsum("zyx,abc,tzyxal,tzyxbm,tzyxcn->tlmn", wave(V.shape[1:4], momentum), EPSILON, *legs, optimize=True)


def bilinear(shape, gamma, momentum):
    """A meson's matrix on one slice."""
    return np.kron(np.diag(wave(shape, momentum).ravel()), np.kron(gamma, np.eye(3)))


def adjoint(matrix):
    time = np.kron(np.eye(len(matrix) // 12), np.kron(oracle.GAMMA[3], np.eye(3)))
    return time @ matrix.conj().T @ time


def loops(order):
    """The cycles of a permutation."""
    left = list(range(len(order)))
    while left:
        cycle = [left.pop(0)]
        while order[cycle[-1]] != cycle[0]:
            cycle.append(order[cycle[-1]])
            left.remove(cycle[-1])
        yield cycle


def trace(matrices):
    return np.trace(matrices[0] if len(matrices) == 1 else np.linalg.multi_dot(matrices))


def two_pions(S, shape, sink, source, t, t0):
    """For isospin 0, 1 and 2, from Cartesian pions: each loop is a trace over flavours times one over the rest."""
    pions = [bilinear(shape, oracle.GAMMA5, p) for p in sink] + [
        adjoint(bilinear(shape, oracle.GAMMA5, p)) for p in source
    ]
    times, pauli = (t, t, t0, t0), oracle.PAULI / 2**0.5
    couplings = np.array([np.eye(3) / 3**0.5, EPSILON[2] / 2**0.5, abs(EPSILON[2]) / 2**0.5])
    total = np.zeros(3, complex)
    for order in permutations(range(4)):
        cycles, flavour = list(loops(order)), np.zeros((3,) * 4, complex)
        for index in np.ndindex(flavour.shape):
            flavour[index] = np.prod([trace([pauli[index[k]] for k in cycle]) for cycle in cycles])
        value = np.prod([-trace([pions[k] @ S[times[k], times[order[k]]] for k in cycle]) for cycle in cycles])
        total += value * np.einsum("iab,icd,abcd->i", couplings, couplings, flavour)
    return total


def baryon(lines, shape, sink, source, momentum):
    """A sum over the sites of both slices. `sink` and `source` are (flavours, spins [4, 4, 4]).

    `lines[sink flavour, source flavour]` is a matrix between the slices, where there is one.
    """
    sites, phases, total = np.prod(shape), wave(shape, momentum).ravel(), 0
    ends = [np.einsum("abc,ijk->aibjck", spins, EPSILON).reshape(12, 12, 12) for _, spins in (sink, source)]
    time = np.kron(oracle.GAMMA[3], np.eye(3))
    for order in permutations(range(3)):
        pairs = [(sink[0][k], source[0][order[k]]) for k in range(3)]
        if all(pair in lines for pair in pairs):
            blocks = [lines[pair].reshape(sites, 12, sites, 12).swapaxes(1, 2) @ time for pair in pairs]
            pairwise = np.einsum(
                "abc,xyai,xybj,xyck,ijk->xy",
                ends[0],
                *blocks,
                ends[1].conj().transpose(order),
                optimize=("greedy", 1e7),
            )
            total += EPSILON[order] * phases @ pairwise @ phases.conj()
    return total
