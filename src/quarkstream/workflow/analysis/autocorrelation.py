"""Errors along Markov chains."""

from collections.abc import Sequence
from math import gcd

import numpy as np

from quarkstream.errors import QuarkstreamError
from quarkstream.workflow import ensemble
from quarkstream.workflow.statistics import Estimator, Uncertainty, independent

MIN_CHAIN = 5  # pyerrors needs as many


def gamma_method(names: Sequence[str]) -> Estimator:
    """Wolff's estimate by pyerrors, for series over the files `names`.

    The chains are laid end to end. As replicas each would lose its own mean, and with it any disagreement between them.
    """
    if len(names) < MIN_CHAIN:
        return independent
    try:
        import pyerrors
    except ImportError:
        raise QuarkstreamError("the analysis needs pyerrors: install it, or quarkstream's [analysis] extra") from None
    chains, numbers = map(np.array, ensemble.chains(names))
    order, steps = np.lexsort((numbers, chains)), []
    for chain in np.unique(chains):
        gaps = np.diff(np.sort(numbers[chains == chain])).tolist()
        unit = gcd(*gaps)
        steps += [1, *(gap // unit for gap in gaps)]
    places = np.cumsum(steps).tolist()
    idl = [range(1, len(names) + 1) if places[-1] == len(names) else places]

    def estimate(series: np.ndarray) -> Uncertainty:
        if not np.isfinite(series).all():
            return Uncertainty(np.nan)
        scale = float(abs(series).max()) or 1.0  # pyerrors takes a tiny variance for none
        observable = pyerrors.Obs([series[order] / scale], ["ensemble"], idl=idl)
        observable.gamma_method()
        return Uncertainty(scale * float(observable.dvalue), float(observable.e_tauint["ensemble"]))

    return estimate
