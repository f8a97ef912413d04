"""What a correlator may be made of, and what is believed of it before the fit.

A model is a list of terms, each an amplitude times an exponential. A term's energy is another term's plus or minus a
gap. The prior of a gap is wide and far from Gaussian, so it is cut into narrow log-normal parts, and each choice of
parts counts as a model of its own. A new kind of state is one more function that gives `Choice`s.
"""

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

MOST_STATES = 4
# For the first, second and third excitation: each part's gap in units of the typical one, and its probability.
_GAPS = (
    {0.3: 0.02, 0.55: 0.33, 1.0: 0.4, 1.8: 0.2, 3.3: 0.05},
    {0.6: 0.4, 1.6: 0.6},
    {1.5: 1.0},
)
_GAP_SPREADS = (0.3, 0.5, 0.5)
_STATE_PROBABILITIES = (0.125, 0.25, 0.3, 0.325)
# An excited state's share of the first slice: the prior's mean and width, and its probability. It is positive where
# sink and source are alike, and mostly where they are not.
_SHARES = {(0.25, 0.13): 0.95, (0.0, 0.6): 0.05}


@dataclass(frozen=True)
class Shape:
    """How a correlator depends on the time since its source."""

    period: int
    image: int = 1  # each state also comes round the lattice with this sign, or not at all
    oscillating: bool = False  # whether states of the other parity come with (-1)^t, as for staggered quarks
    edge: int | None = None  # of an open lattice: the slice at which the quarks vanish


class Term(NamedTuple):
    gap: float  # the prior's median
    spread: float  # of the gap's logarithm
    size: float  # the prior's width for the term's value at `origin`
    origin: int
    parent: int | None = None  # the place of the term from whose energy the gap counts
    direction: int = 1  # up or down
    alternates: bool = False
    centre: float = 0.0  # the prior's mean for that value, in units of `size`


class Choice(NamedTuple):
    terms: tuple[Term, ...] = ()
    probability: float = 1.0


class Model(NamedTuple):
    terms: tuple[Term, ...]  # the ground state is the first
    probability: float
    states: int


class Guess(NamedTuple):
    """Rough figures of the data, which set the priors' scales."""

    mass: float
    first: int
    last: int
    sizes: np.ndarray  # of the correlator on each slice


def typical_gap(period: int) -> float:
    """Between neighbouring states. Lattices with more slices are finer."""
    return float(0.45 * (48 / period) ** 0.5)


def _decaying(count: int, guess: Guess, gap: float) -> list[Choice]:
    """The ground state and `count - 1` above it."""
    size, choices = guess.sizes[guess.first], []
    ground = Term(guess.mass, 1.0, 5 * size, guess.first)
    ladders = product(*(gaps.items() for gaps in _GAPS[: count - 1]))
    shares = _SHARES if count > 1 else {(0.0, 1.0): 1.0}
    for ((mean, width), chance), parts in product(shares.items(), ladders):
        excited = (
            Term(multiple * gap, _GAP_SPREADS[level], width * size, guess.first, level, centre=mean / width)
            for level, (multiple, _) in enumerate(parts)
        )
        probability = _STATE_PROBABILITIES[count - 1] * chance * prod(share for _, share in parts)
        choices.append(Choice((ground, *excited), probability))
    return choices


def _alternating(guess: Guess, gap: float, place: int) -> list[Choice]:
    """None, one or two partners of the other parity, which may be lighter than the ground state."""
    size = guess.sizes[guess.first]
    lowest = Term(guess.mass + gap / 2, 0.7, size, guess.first, alternates=True)
    second = Term(gap, 0.7, size, guess.first, place, alternates=True)
    return [Choice(), Choice((lowest,)), Choice((lowest, second))]


def _returning(guess: Guess, gap: float, shape: Shape) -> list[Choice]:
    """What grows towards the far end: a baryon's partner that runs backwards, or a state that an open edge emits."""
    far = shape.edge or shape.period // 2
    rates = [2 * guess.mass, 2 * gap] if shape.edge else [2 * guess.mass]
    sizes = [guess.sizes[guess.last] * np.exp(-rate * (far - guess.last) / 2) for rate in rates]
    terms = [Term(rate, 0.4, size, guess.last, 0, -1) for rate, size in zip(rates, sizes)]
    if shape.edge:
        return [Choice((terms[0],)), Choice((terms[1],)), Choice(tuple(terms))]
    return [Choice(), Choice(tuple(terms))] if far - guess.last < 3 / guess.mass + 1 else [Choice()]


def models(shape: Shape, guess: Guess, states: int | None, is_plain: bool) -> list[Model]:
    """Those with `states` decaying states, or with any number. A plain one has nothing from the far end."""
    gap, found = typical_gap(shape.period), []
    for count in [states] if states else range(1, MOST_STATES + 1):
        kinds = [
            _decaying(count, guess, gap),
            _alternating(guess, gap, count) if shape.oscillating else [Choice()],
            [Choice()] if shape.image or is_plain else _returning(guess, gap, shape),
        ]
        for choices in product(*kinds):
            terms = tuple(term for choice in choices for term in choice.terms)
            found.append(Model(terms, prod(choice.probability for choice in choices), count))
    return found
