"""Makes Ctrl-C a KeyboardInterrupt wherever it lands."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_RETRY_SECONDS = 0.01


@contextmanager
def plain_interrupts() -> Iterator[None]:
    """Inside an import, an interrupt can turn into an ImportError or RuntimeError. A finaliser prints and drops it."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # the signal is not ours to handle: a background job ignores it
        return
    interrupted, report_dropped = False, sys.unraisablehook

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def dropped(event: "sys.UnraisableHookArgs") -> None:
        if event.exc_type is KeyboardInterrupt:
            retry = threading.Timer(_RETRY_SECONDS, signal.raise_signal, [signal.SIGINT])
            retry.daemon = True
            retry.start()
        elif not interrupted:  # after one, half-made objects fail in their finalisers
            report_dropped(event)

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = dropped
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted:
            raise KeyboardInterrupt
        sys.unraisablehook = report_dropped
