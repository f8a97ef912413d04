"""One file that all ranks write, safely on any file system.

An NFS client writes back whole pages. If two nodes change parts of one page at the same time, one undoes the other.
Locks are often switched off on clusters, so we rely only on what NFS promises: a file that is opened after another
node has closed it shows what that node wrote.
"""

import mmap
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from quarkstream.files import atomic_path
from quarkstream.lattice.ranks import Ranks

Write = Callable[[bytes | memoryview, int], None]  # data and its position


@contextmanager
def shared_atomic_path(path: Path, ranks: Ranks, force: bool = False, size: int = 0) -> Iterator[Path]:
    """A temporary file of `size` zeros that all ranks see. It replaces `path` once all of them have finished."""
    with ExitStack() as stack:
        temporary = path
        if ranks.is_root:
            temporary = stack.enter_context(atomic_path(path, force))
            with temporary.open("wb") as file:
                file.truncate(size)
        yield ranks.broadcast(temporary)
        ranks.barrier()
    ranks.barrier()


@contextmanager
def writing(path: Path) -> Iterator[Write]:
    """Write into an existing file, from any threads. It is opened for writing only, so NFS reads no page first."""

    def write(data: bytes | memoryview, position: int) -> None:
        remaining = memoryview(data).cast("B")
        while remaining:
            written = os.pwrite(descriptor, remaining, position)
            remaining, position = remaining[written:], position + written

    descriptor = os.open(path, os.O_WRONLY)
    try:
        yield write
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing_together(path: Path, ranks: Ranks) -> Iterator[Write]:
    """`writing`, for all ranks at once. Whole pages are written at once, and at the end the rest, node by node."""
    node = socket.gethostname()
    nodes, pages = zip(*ranks.gather((node, mmap.PAGESIZE)))
    page, edges = max(pages), []
    if len(set(nodes)) == 1:  # its ranks share one cache
        with writing(path) as write:
            yield write
        ranks.barrier()
        return

    def write_whole_pages(data: bytes | memoryview, position: int) -> None:
        data = memoryview(data).cast("B")
        start = min(-position % page, len(data))
        stop = start + (len(data) - start) // page * page
        write(data[start:stop], position + start)
        edges.extend([(bytes(data[:start]), position), (bytes(data[stop:]), position + stop)])

    with writing(path) as write:
        yield write_whole_pages
    ranks.barrier()
    for turn in dict.fromkeys(nodes):
        if turn == node:
            with writing(path) as write:
                for edge in edges:
                    write(*edge)
        ranks.barrier()
