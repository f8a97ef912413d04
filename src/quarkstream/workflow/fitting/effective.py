"""Effective masses: one state through two slices."""

import numpy as np

from quarkstream.workflow.fitting.models import Shape


def effective_masses(samples: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """From slices t and t + 1, or t + 2 if states oscillate, and each sample's deviations. NaN where there is none."""
    step, mean = 1 + shape.oscillating, samples.mean(axis=0)
    t = np.arange(max(len(mean) - step, 0))

    def falloff(mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logarithm of the state's ratio on the two slices, and its derivative by the mass."""
        distances = shape.period - 2 * np.array([t, t + step])
        echoes = shape.image * np.exp(-mass * distances) if shape.image else np.zeros(distances.shape)
        logs, slopes = np.log1p(echoes), -distances * echoes / (1 + echoes)
        return step * mass + logs[0] - logs[1], step + slopes[0] - slopes[1]

    with np.errstate(all="ignore"):
        measured = np.log(mean[t] / mean[t + step])
        masses = abs(measured) / step + 0.01
        for _ in range(60):
            value, slope = falloff(masses)
            masses = np.maximum(masses + (measured - value) / slope, masses / 2)
        masses[~((masses > 1e-5) & (abs(measured - falloff(masses)[0]) < 1e-9))] = np.nan
        relative = samples / mean
        return masses, (relative[:, t] - relative[:, t + step]) / falloff(masses)[1]
