"""What a benchmark reports."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass
class Result:
    """`flops` and `bytes` are the least that the work needs; both are zero where there is no such model."""

    name: str
    seconds: float
    flops: float = 0
    bytes: float = 0
    details: dict[str, Any] = field(default_factory=dict)
    single_flops: float = 0  # see devices/work.py
    host_seconds: float = 0  # what the host alone needs for the same files or arrays; see host.py
    first_seconds: float | None = None  # of the first call, which compiles kernels or loads them
    note: str = ""  # why the work was not run, or not finished

    def per(self, count: int) -> "Result":
        """The share of one of `count` columns or steps."""
        totals = ("seconds", "flops", "bytes", "single_flops")
        return replace(self, **{name: getattr(self, name) / count for name in totals})
