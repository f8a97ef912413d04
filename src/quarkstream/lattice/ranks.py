"""The processes that share a lattice."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, NoReturn, TypeVar

from quarkstream.errors import DeviceError
from quarkstream.launcher import is_launched, launched_ranks

T = TypeVar("T")
Messages = Sequence[tuple[int, Any]]  # a peer's rank and a contiguous array, at most one for each peer


class Ranks:
    """One process on its own. Every rank must make the same calls in the same order."""

    rank = 0
    size = 1

    @property
    def is_root(self) -> bool:
        """Whether this is the rank that prints and writes small files."""
        return self.rank == 0

    def sum(self, array: Any) -> Any:
        """The sum over ranks of a host array or number."""
        return array

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return [value]

    def broadcast(self, value: T) -> T:
        """The root's value."""
        return value

    def barrier(self) -> None:
        """Wait for all ranks."""

    def post(self, outgoing: Messages, incoming: Messages) -> Callable[[], None]:
        """Start sending and receiving host arrays. The result waits until they have arrived."""
        for (_, source), (_, target) in zip(outgoing, incoming):
            target[...] = source
        return lambda: None

    def recover(self, error: Exception) -> None:
        """Call this before carrying on after `error`. It ends the job unless all ranks have failed here alike."""

    def fail(self, message: str) -> NoReturn:
        """Print `message`, and end the whole job with status 1."""
        print(message, file=sys.stderr)
        sys.exit(1)


class Division(NamedTuple):
    """How new lattices are shared out."""

    ranks: Ranks
    grid: tuple[int, ...] | None = None
    loopback: bool = False


_ALONE = Ranks()
_division: ContextVar[Division | None] = ContextVar("division of new lattices", default=None)
_starting = threading.Lock()


@cache
def _job() -> Ranks:
    running = sys.modules.get("mpi4py.MPI")  # a script may have started MPI under a launcher that we do not know
    if not is_launched() and not (running and running.Is_initialized() and running.COMM_WORLD.size > 1):
        return _ALONE
    from quarkstream.lattice.mpi import MpiRanks

    try:
        return MpiRanks()
    except DeviceError:
        if launched_ranks() > 1:
            raise
        return _ALONE  # if there are other ranks after all, their numbers tell them, and they refuse


def job() -> Ranks:
    """All processes of this job, even inside `alone`."""
    with _starting:
        return _job()


def join_early() -> None:
    """Join the job on import: a rank that failed before it had joined would leave the others waiting for it."""
    with suppress(DeviceError):  # raised again on first use, where the command line reports it
        job()


def division() -> Division:
    return _division.get() or Division(job())


def world() -> Ranks:
    """The processes that share new lattices: all of the job's, except inside `alone`."""
    return division().ranks


@contextmanager
def divided(grid: Sequence[int] | None = None, *, loopback: bool = False, ranks: Ranks | None = None) -> Iterator[None]:
    """Lattices that this thread makes in the block are split over `grid`, the ranks along x, y, z and t.

    With `loopback`, a rank sends halos to itself in the directions that have only one rank. That measures their cost.
    """
    token = _division.set(Division(ranks or world(), None if grid is None else tuple(grid), loopback))
    try:
        yield
    finally:
        _division.reset(token)


def alone() -> AbstractContextManager[None]:
    """Lattices that this thread makes in the block are whole, and belong to this process only."""
    return divided(ranks=_ALONE)
