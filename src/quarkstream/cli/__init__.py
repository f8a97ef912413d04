"""The command line: parse, call, print. This module imports next to nothing, so that it can catch the first Ctrl-C."""

_INTERRUPTED = 130  # the status that shells give to SIGINT


def main(arguments: list[str] | None = None) -> None:
    try:
        from quarkstream.cli.interrupts import plain_interrupts

        with plain_interrupts():
            from quarkstream.cli.app import run

            run(arguments)
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None
