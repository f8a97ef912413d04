"""What a correlator's name says about its shape, and its fit."""

import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numpy as np

from quarkstream.errors import InputError
from quarkstream.measure import gamma_matrix
from quarkstream.workflow.actions import ACTIONS
from quarkstream.workflow.analysis.data import Data
from quarkstream.workflow.correlators import Tag
from quarkstream.workflow.fitting import MassFit, fit_mass
from quarkstream.workflow.hadrons import gamma_pairs, is_meson


def parse_tag(text: str) -> Tag:
    """`spectrum` names only the hadron."""
    parts = re.fullmatch(r"([^.]+)\.([^.]+)\.([^.]+)\.([^.]+)(?:\.p(-?\d+)_(-?\d+)_(-?\d+))?", text)
    if not parts:
        return Tag(text, (), "", "")
    momentum = tuple(int(part or 0) for part in parts.groups()[4:])
    return Tag(parts[1], tuple(parts[2].split("-")), parts[3], parts[4], momentum)


def job_tags(data: Data) -> Iterator[Tag]:
    return (tag for tag in map(parse_tag, data.group("correlators")) if tag.quarks)


def key(tag: Tag) -> str:
    return f"correlators/{tag if tag.quarks else tag.hadron}"


def image(hadron: str) -> int:
    """The sign with which it comes back round the lattice. For a baryon that is another state, and so it is 0."""
    with suppress(InputError):
        if not is_meson(hadron):
            return 0
        reflection = gamma_matrix("gt g5")
        product = np.matmul(*map(gamma_matrix, gamma_pairs(hadron)[0]))
        return 1 if np.allclose(product @ reflection, reflection @ product) else -1
    return 1


def source_time(data: Data, source: str) -> int:
    """Where it is in the stored correlators."""
    if not data.is_open:
        return 0
    return int(data.columns[f"sites/{source}" if source else "configurations/source"][..., 3].max())


def since_source(data: Data, values: np.ndarray, start: int, sign: int) -> tuple[np.ndarray, dict[str, Any]]:
    """Samples with time last, counted from the source, and the arguments of `fit_mass` that give their shape.

    On an open lattice they run towards the farther edge, if time can be reversed with a `sign`.
    """
    samples = data.samples(values)
    if not data.is_open:
        return samples, {"image": sign}
    samples = sign * samples[..., start::-1] if sign and 2 * start > samples.shape[-1] else samples[..., start:]
    return samples, {"image": 0, "edge": samples.shape[-1] - 1}


def samples_of(data: Data, tag: Tag) -> tuple[np.ndarray, dict[str, Any]]:
    samples, shape = since_source(data, data.columns[key(tag)], source_time(data, tag.source), image(tag.hadron))
    quarks = data.parameters.get("quarks") or {}
    actions = [quarks.get(quark, {}).get("action") for quark in tag.quarks] or [data.parameters["action_name"]]
    return samples, shape | {"oscillating": any(ACTIONS[name].oscillating for name in actions if name in ACTIONS)}


def fit_tag(data: Data, tag: Tag, window: tuple[int, int] | None = None, states: int | None = None) -> MassFit:
    return fit_once(data, *samples_of(data, tag), window, states)


def fit_once(
    data: Data, samples: np.ndarray, shape: dict[str, Any], window: tuple[int, int] | None, states: int | None
) -> MassFit:
    """Many findings rest on the same correlator."""
    options: dict[str, Any] = shape | {
        "window": window and tuple(window),
        "estimator": data.estimator,
        "states": states,
    }
    return data.once((sha256(samples.tobytes()).digest(), *options.items()), lambda: fit_mass(samples, **options))
