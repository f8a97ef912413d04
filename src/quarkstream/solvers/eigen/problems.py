"""The low modes of any linear map."""

from typing import Any

from quarkstream.arguments import require_type
from quarkstream.errors import InputError
from quarkstream.kernel.ir import F64
from quarkstream.kernel.tracer import Site
from quarkstream.lattice import Field
from quarkstream.solvers.eigen.subspace import Eigenpairs, Problem, lowest_eigenpairs
from quarkstream.solvers.maps import LinearMap

_COLUMNS = 12


def _three_terms(x: Site, product: Any, out: Any, v: Any, a: Any, b: Any, c: Any) -> None:
    out[x] = product * a + v[x] * b + out[x] * c


def eigenpairs(A: LinearMap, count: int, tol: float = 1e-10, *, seed: int = 0) -> Eigenpairs:
    """The lowest eigenpairs of a positive map. `vectors` has `count` columns. `tol` bounds every |A v - value v|."""
    require_type(A, LinearMap, "eigenpairs")
    if not A.is_positive:
        raise InputError(f"eigenpairs needs a positive map, which this {type(A).__name__} is not: take its .normal")
    if A.space.group > 1:
        raise InputError("eigenpairs does not take operators with a fifth dimension")
    A.update()
    operator = A.bind(F64, _COLUMNS)

    def step(out: Field, v: Field, a: float, b: float, c: float) -> None:
        operator.apply(v, _three_terms, out, v, a, b, c)

    problem = Problem("the operator", step, _COLUMNS, A.space, A.space.element, False)
    return lowest_eigenpairs(problem, count, tol, seed)


def normal_eigenpairs(D: LinearMap, count: int, tol: float = 1e-10, *, seed: int = 0) -> Eigenpairs:
    """The lowest eigenpairs of D†D."""
    require_type(D, LinearMap, "normal_eigenpairs")
    return eigenpairs(D.normal, count, tol, seed=seed)
