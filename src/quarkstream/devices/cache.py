"""The disk cache of compiled kernels."""

import hashlib
import os
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_VERSION = "kernels-v1"
_missed = threading.Event()


def cache_directory() -> Path:
    return Path(os.environ.get("QUARKSTREAM_CACHE") or user_cache_path("quarkstream")) / _VERSION


def has_missed() -> bool:
    """Whether this process has had to build anything, in which case more is likely to follow."""
    return _missed.is_set()


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The bytes stored for `key`, which must name the source, compiler and target. Built if missing or damaged."""
    path = cache_directory() / hashlib.sha256(key.encode()).hexdigest()

    def seal(code: bytes) -> bytes:
        return hashlib.sha256(path.name.encode() + code).digest()

    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == seal(stored[32:]):
            return stored[32:]
    _missed.set()
    code = build()
    with suppress(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        _write(path, seal(code) + code)
    return code


def _write(path: Path, content: bytes) -> None:
    """Unlike `atomic_path` it does not wait for the disk, hundreds of times: the seal shows what a crash has cut."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
