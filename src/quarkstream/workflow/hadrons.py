"""The hadrons that a job file can name."""

from quarkstream.errors import InputError
from quarkstream.measure import gamma_matrix
from quarkstream.workflow.schema import unknown

# The gamma matrices whose correlators are averaged.
MESONS = {
    "pion": ("g5",),
    "rho": ("gx", "gy", "gz"),
    "a0": ("1",),
    "a1": ("gx g5", "gy g5", "gz g5"),
    "b1": ("gy gz", "gz gx", "gx gy"),
}
NUCLEONS = {"nucleon": "positive", "nucleon_minus": "negative"}


def gamma_pairs(meson: str) -> list[tuple[str, str]]:
    """The sink and source matrices of a named meson, of "gamma", or of "sink:source"."""
    if meson in MESONS:
        return [(gamma, gamma) for gamma in MESONS[meson]]
    sink, colon, source = meson.partition(":")
    pair = (sink, source if colon else sink)
    try:
        for gamma in pair:
            gamma_matrix(gamma)
    except InputError:
        unknown(f"hadron {meson!r}", meson, [*MESONS, *NUCLEONS, "g5", "gtg5:g5"])
    return [pair]
