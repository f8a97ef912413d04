"""Reweighting factors, from wherever the user has them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from quarkstream.errors import InputError, naming
from quarkstream.workflow import ensemble
from quarkstream.workflow.analysis.data import Data

Factors = str | os.PathLike[str] | Mapping[str, float] | Sequence[float] | np.ndarray


def _key(name: object) -> str:
    """One spelling of a name or a whole number, which np.savetxt writes as 1.000e+01."""
    with suppress(ValueError):
        if (number := float(str(name))).is_integer():
            return str(int(number))
    return ensemble.normal_path(str(name))


def _number_in(name: str, chain: str) -> str:
    """Not the results' own `number`, which becomes 1, 2, 3 where these are uneven."""
    before, _, after = chain.partition("*")
    return name.removeprefix(before).removesuffix(after)


def _read(path: Path) -> Mapping[str, float] | list[float]:
    """Each line has a factor, after the configuration's name or number if that is given."""
    named, plain = dict[str, float](), list[float]()
    with naming(path):
        for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            line = line.partition("#")[0].strip()
            if line.strip(",;").isdecimal() and line.endswith((",", ";")):
                raise InputError(f"line {number} has no factor after {line.strip(',;')}")
            line = line.replace(",", ".").replace(";", " ") if ";" in line else line.replace(",", " ")
            if not (words := line.rsplit(maxsplit=1)):
                continue
            try:
                factor = float(words[-1].strip('"'))
            except ValueError:
                if not (named or plain):
                    continue  # a heading
                raise InputError(f"line {number} must end in a number, not {words[-1]!r:.40}") from None
            if len(words) == 1:
                plain.append(factor)
            elif (name := _key(words[0].strip().strip('"'))) in named and named[name] != factor:
                raise InputError(f"line {number} gives {words[0].strip()} a second factor")
            else:
                named[name] = factor
        if not (named or plain):
            raise InputError("no line ends in a reweighting factor")
        if named and plain:
            raise InputError("some lines name their configuration and others do not")
    return named or plain


def _by_name(factors: Mapping[str, float], names: list[str]) -> list[float]:
    """By the whole names, else by those without folders, else by numbers, if those tell the configurations apart."""
    numbers = map(_number_in, names, ensemble.chains(names)[0])
    spellings = [list(map(_key, keys)) for keys in (names, [PurePath(name).name for name in names], numbers)]
    factors = {_key(key): value for key, value in factors.items()}
    distinct = (keys for keys in spellings if len(set(keys)) == len(keys))
    keys = max(distinct, key=lambda keys: sum(key in factors for key in keys), default=names)
    for name, key in zip(names, keys):
        if key not in factors:
            raise InputError(f"there is no reweighting factor for {name}")
    return [factors[key] for key in keys]


def reweighted(data: Data, factors: Factors) -> Data:
    """`factors` is a dataset of the results, a text file, a mapping from names, or one number for each row."""
    if isinstance(factors, str) and factors in data.columns:
        factors = data.columns[factors]
    elif isinstance(factors, str | os.PathLike):
        factors = _read(Path(factors))
    weights = np.asarray(_by_name(factors, data.names) if isinstance(factors, Mapping) else factors)
    if weights.dtype.kind not in "iuf":
        raise InputError("reweighting factors must be real numbers")
    if weights.shape != data.weights.shape:
        raise InputError(
            f"there must be one reweighting factor for each of {len(data.names)} configurations, not {weights.size}"
        )
    if not np.isfinite(weights).all():
        raise InputError(f"the reweighting factor of {data.names[np.argmin(np.isfinite(weights))]} is not finite")
    weights = weights / (abs(weights).max() or 1)
    if not weights.sum() > 0:
        raise InputError("the reweighting factors must have a positive sum")
    note = f"reweighting leaves the weight of {weights.sum() ** 2 / (weights**2).sum():.0f} configurations"
    return replace(data, weights=weights, notes=[*data.notes, note])
