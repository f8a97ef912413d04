"""What a solve reports."""

from dataclasses import dataclass, field


@dataclass
class SolveReport:
    """The course of one call of `D.solve`."""

    solver: str = ""  # the method that finished the solve
    iterations: int = 0  # outer iterations of the worst column
    residual: float = 0.0  # true and relative, of the worst column, in double precision
    setup_seconds: float = 0.0
    solve_seconds: float = 0.0
    history: list[tuple[int, float]] = field(default_factory=list)  # (iterations, true residual) at each check
    notes: list[str] = field(default_factory=list)  # changes of method or precision, with their reasons

    def add(self, batch: "SolveReport") -> None:
        """Take in the report on further columns."""
        self.solver, self.history, self.notes = batch.solver, self.history + batch.history, self.notes + batch.notes
        self.iterations, self.residual = max(self.iterations, batch.iterations), max(self.residual, batch.residual)
