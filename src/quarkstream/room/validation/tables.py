"""The tables of docs/validation.md."""

from collections.abc import Iterable, Sequence
from statistics import median

from quarkstream.room.validation.measured import Comparison
from quarkstream.room.validation.published import Row


def _table(header: str, alignment: str, rows: Iterable[Sequence[str]]) -> str:
    return "\n".join([header, alignment, *(f"| {' | '.join(cells)} |" for cells in rows)])


def published_table(rows: list[Row]) -> str:
    def cells(row: Row) -> tuple[str, ...]:
        fitted = f"yes: {row.fitted}" if row.fitted else "no"
        note = "**Cannot be right as stated:** " * row.impossible + row.note
        return row.figure, f"{row.published:,.5g}", f"{row.predicted:,.5g}", f"{row.error:+z.1%}", fitted, note

    header = "| Figure | Published | Predicted | Error | Fitted | Note |"
    return _table(header, "|---|--:|--:|--:|---|---|", map(cells, rows))


def measured_table(title: str, comparisons: list[Comparison]) -> str:
    rows: list[tuple[str, ...]] = [
        (c.work, f"{c.measured:,.1f}", f"{c.predicted:,.1f}", f"{c.error:+z.0%}", f"{c.error_at_peak:+z.0%}")
        for c in comparisons
    ]
    errors = [abs(c.error) for c in comparisons], [abs(c.error_at_peak) for c in comparisons]
    for name, summary in (("median", median), ("worst", max)):
        rows.append((f"**{name}**", "", "", *(f"**{summary(column):.0%}**" for column in errors)))
    header = f"| {title} | Measured, µs | Predicted, µs | Error | Error of the bare peaks |"
    return _table(header, "|---|--:|--:|--:|--:|", rows)


def all_tables(rows: list[Row], h200: dict[str, list[Comparison]]) -> list[str]:
    titles = {"gemm": "H200, BF16 GEMM (fitted)", "decode": "H200, Qwen2.5-7B decode step (not fitted)"}
    return [published_table(rows), *(measured_table(titles[kind], h200[kind]) for kind in h200)]
