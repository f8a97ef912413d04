"""Correlators with a known spectrum and noise like a lattice's. It imports nothing from the product."""

import json

import h5py
import numpy as np


def spectrum(states, period, image):
    """The sum of amplitude × exp(-energy t) over `states`, with what comes round the lattice."""
    t = np.arange(period)
    return sum(
        amplitude * (np.exp(-energy * t) + image * np.exp(-energy * (period - t))) for amplitude, energy in states
    )


def noise_kernel(kind, period):
    distance = abs(np.arange(period)[:, None] - np.arange(period))
    if kind == "smooth":  # a common factor, slow drifts, and a little white noise
        return 0.4 + 0.58 * np.exp(-((distance / 5) ** 2)) + 0.02 * (distance == 0)
    return {"markov": 0.9, "rough": 0.5}[kind] ** distance


def covariance(correlator, noise, growth, kind, image):
    t = np.arange(len(correlator))
    scatter = correlator * noise * np.exp(growth * (np.minimum(t, len(t) - t) if image else t))
    return noise_kernel(kind, len(t)), scatter


def draw(rng, count, correlator, kernel, scatter):
    return correlator + scatter * (rng.normal(size=(count, len(scatter))) @ np.linalg.cholesky(kernel).T)


def random_hadron(rng, hadron, states):
    """The mass, the correlator, its noise and its image, for a random lattice and spectrum."""
    period, image = rng.choice([32, 48, 64]), int(hadron == "meson")
    mass = rng.uniform(0.15, 0.5) if image else rng.uniform(0.45, 0.9)
    energies = mass + np.cumsum([0, *rng.uniform(0.25, 0.6, states - 1)])
    correlator = spectrum(zip([1, *rng.uniform(0.3, 2, states - 1)], energies), period, image)
    growth = rng.choice([0, 0.1]) if image else rng.uniform(0.15, 0.3)
    kind = rng.choice(["markov", "smooth", "rough"])
    return mass, correlator, covariance(correlator, rng.uniform(0.05, 0.25), growth, kind, image), image


def least_error(count, mass, kernel, scatter, image):
    """Of a fit that knows the covariance, and that there is one state on all slices that a fit may use."""
    period = len(scatter)
    t = np.arange(1, period if image else period // 2)
    value, moved = (spectrum([(1, energy)], period, image)[t] for energy in (mass, mass + 1e-7))
    jacobian = np.stack([value, (moved - value) / 1e-7], axis=1) / scatter[t, None]
    return np.sqrt(np.linalg.inv(jacobian.T @ np.linalg.solve(kernel[np.ix_(t, t)], jacobian))[1, 1] / count)


def write(path, columns, parameters=None, names=None, dims=None, boundary="periodic"):
    """A results file, as docs/jobs.md describes it."""
    count, period = len(first := next(iter(columns.values()))), first.shape[-1]
    described = {
        "file": names or [f"c.{n}" for n in range(count)],
        "plaquette": np.random.default_rng(0).uniform(0.59, 0.6, count),
        "dims": [dims or (16, 16, 16, period)] * count,
        "boundary": [boundary] * count,
    }
    with h5py.File(path, "w") as file:
        file.attrs.update(format="quarkstream results", version=2, parameters=json.dumps(parameters or {}))
        for key, rows in (columns | {f"configurations/{key}": rows for key, rows in described.items()}).items():
            file[key] = rows
    return path
