"""Writing files so that nothing is lost: atomically, and never over data of another kind."""

import fcntl
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from quarkstream.errors import InputError, naming

# The kinds that we write. An HDF5 file with the attribute `format` is of the kind that this names.
GAUGE_FIELD, PROPAGATORS, PLOT, TRACE = "a gauge field", "propagators", "a plot", "a trace"
PROBE_BYTES = 1 << 16  # enough to recognise any format, and to hold a text header

_LIME = rb"\x45\x67\x89\xab"
_SIGNATURES = {
    GAUGE_FIELD: (
        rb"\s*BEGIN_HEADER",
        rb"\x87N\0\0|\0\0N\x87",  # MILC
        rb"(..\0\0){4}.{7}[\x3e-\x40\xbe\xbf]",  # openQCD and DDalphaAMG: four extents and a plaquette
        _LIME + rb".*(ildg-binary-data|<typesize>((72|144)</typesize>\s*<datacount>4<|(288|576)<))",
    ),
    PLOT: (rb"(\x89PNG|<\?xml.*<svg).{,1000}Matplotlib", rb"%PDF-1\.4\n%\xac\xdc \xab\xba"),
    TRACE: (rb'\{.{,1000}"traceEvents"',),
    "LIME records": (_LIME,),
    "JSON": (rb'\s*\{\s*"',),
    "text": (rb"[^\0-\x08]*\Z",),
}


def _hdf5_kind(stream: BinaryIO) -> str | None:
    import h5py

    try:
        with h5py.File(stream) as file:
            if str(stated := file.attrs.get("format")).startswith("quarkstream"):
                return str(stated)
            if any(name.startswith(".Propagator") for name in file):  # QDP++'s named types
                return PROPAGATORS
            return f"HDF5 data ({', '.join([*file, *file.attrs])})" if len(file) or file.attrs else None
    except (OSError, KeyError, RuntimeError):
        return "damaged HDF5 data"


def npy_kind(shape: object) -> str:
    return f"a NumPy array of shape {shape}"


def kind_of(path: Path) -> str | None:
    """What a file holds, judged by its content, in words. None if it is missing or empty."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        if not (start := stream.read(PROBE_BYTES)):
            return None
        if start.startswith(b"\x89HDF"):
            return _hdf5_kind(stream)
    if shape := re.match(rb"\x93NUMPY.*?'shape': (\([\d, ]*\))", start, re.DOTALL):
        return npy_kind(shape[1].decode())
    matching = (kind for kind, patterns in _SIGNATURES.items() if re.match(b"|".join(patterns), start, re.DOTALL))
    return next(matching, "other data")


def check_replaceable(path: Path, kind: str | None) -> None:
    """Refuse to put data of this kind in the place of another. The caller puts the name in front of the error."""
    if (held := kind_of(path)) not in (None, kind):
        raise InputError(f"this would overwrite a file that holds {held}: choose another name, or delete it first")
    if held and not path.stat().st_mode & 0o222:
        raise InputError("this would overwrite a write-protected file: choose another name, or delete it first")


@contextmanager
def atomic_path(path: str | os.PathLike[str], force: bool = False) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has written it without error.

    It replaces only a file of the kind that was written, unless the user has asked for more with `force`.
    """
    target = Path(path)
    temporary = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists() and not force:
            with naming(target):
                check_replaceable(target, kind_of(temporary))
        temporary.replace(target)
    except OSError as error:
        if str(error.filename) == str(temporary):
            error.filename = str(target)
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """Hold a lock on this file, which ends with the process at the latest, or raise the `refusal`."""
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = os.path.samestat(os.fstat(lock.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            ours = False
        except OSError:
            ours = True  # some cluster file systems have no locks
        if not ours:
            raise InputError(refusal)
        yield
