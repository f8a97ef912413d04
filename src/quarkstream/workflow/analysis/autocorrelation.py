"""Errors along Markov chains."""

from collections.abc import Sequence
from math import gcd

import numpy as np

from quarkstream.errors import QuarkstreamError
from quarkstream.workflow import ensemble
from quarkstream.workflow.statistics import Estimator, Uncertainty, independent

MIN_CHAIN = 5  # pyerrors needs as many


def _places(names: Sequence[str], by_second: bool) -> tuple[tuple[int, ...], Sequence[int]]:
    """The order of the files with their chains laid end to end, and their places along that line."""
    chains, numbers = map(np.array, ensemble.chains(names, by_second))
    steps = []
    for chain in np.unique(chains):
        gaps = np.diff(np.sort(numbers[chains == chain])).tolist()
        unit = gcd(*gaps)
        steps += [1, *(gap // unit for gap in gaps)]
    places = np.cumsum(steps).tolist()
    return tuple(np.lexsort((numbers, chains))), range(1, len(names) + 1) if places[-1] == len(names) else places


def gamma_method(names: Sequence[str]) -> Estimator:
    """Wolff's estimate by pyerrors, for series over the files `names`.

    The chains are laid end to end. As replicas each would lose its own mean, and with it any disagreement between them.
    Where two numbers in the names vary, either may count the chains. The wrong order hides autocorrelation, so the
    larger error is taken.
    """
    if len(names) < MIN_CHAIN:
        return independent
    try:
        import pyerrors
    except ImportError:
        raise QuarkstreamError("the analysis needs pyerrors: install it, or quarkstream's [analysis] extra") from None
    readings = [(np.array(order), places) for order, places in dict(_places(names, n) for n in (True, False)).items()]

    def along(series: np.ndarray, places: Sequence[int]) -> Uncertainty:
        scale = float(abs(series).max()) or 1.0  # pyerrors takes a tiny variance for none
        observable = pyerrors.Obs([series / scale], ["ensemble"], idl=[places])
        observable.gamma_method()
        return Uncertainty(scale * float(observable.dvalue), float(observable.e_tauint["ensemble"]))

    def estimate(series: np.ndarray) -> Uncertainty:
        if not np.isfinite(series).all():
            return Uncertainty(np.nan)
        return max((along(series[order], places) for order, places in readings), key=lambda found: found.error)

    return estimate
