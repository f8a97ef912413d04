"""The tables of docs/validation.md."""

from collections.abc import Iterable, Sequence
from statistics import median

from quarkstream.room.validation.fit import Score
from quarkstream.room.validation.measured import Comparison
from quarkstream.room.validation.published import ARITHMETIC, FIT, PREDICTION, Row
from quarkstream.room.validation.training import Account, Run


def _table(header: str, alignment: str, rows: Iterable[Sequence[str]]) -> str:
    return "\n".join([header, alignment, *(f"| {' | '.join(cells)} |" for cells in rows)])


def published_table(rows: list[Row], kind: str) -> str:
    def cells(row: Row) -> tuple[str, ...]:
        return row.figure, f"{row.published:,.5g}", f"{row.predicted:,.5g}", f"{row.error:+z.1%}", row.note

    header = f"| {kind.capitalize()} | Published | Ours | Difference | {'Set by it' if kind == FIT else 'Note'} |"
    return _table(header, "|---|--:|--:|--:|---|", (cells(row) for row in rows if row.kind == kind))


def training_table(runs: list[Run]) -> str:
    def cells(run: Run) -> tuple[str, ...]:
        chips, times = f"{run.job.chips:,} x {run.job.machine.name}", (run.published, run.predicted)
        return run.name, chips, run.source, *(f"{time:.2f}" for time in times), f"{times[1] / times[0] - 1:+z.0%}"

    header = "| Training step | Chips | Source | Published, s | Predicted, s | Error |"
    return _table(header, "|---|---|---|--:|--:|--:|", map(cells, runs))


def account_table(cases: list[Account]) -> str:
    rows = [(case.case, f"{case.fp32_share:.1%}", f"{case.fp16_share:.1%}", f"{case.nodes:.0f}") for case in cases]
    header = "| Training on Sunway | Of the FP32 peak | Of the FP16 peak | Nodes for one A100 |"
    return _table(header, "|---|--:|--:|--:|", [("**The account**", "**8%**", "**2.8%**", "**50 to 100**"), *rows])


def timings_table(scores: list[Score]) -> str:
    """Median errors, with the median of predicted over measured time."""
    cards = list(dict.fromkeys(score.card for score in scores))
    cells = {(s.kind, s.card): f"{s.median_error:.1%} ({s.median_ratio:.2f})" for s in scores}
    rows = (
        (first.kind, f"{first.rows:,}", *(cells.get((first.kind, card), "") for card in cards))
        for first in scores
        if first.card == cards[0]
    )
    return _table(f"| Kind of work | Rows held out | {' | '.join(cards)} |", "|---|--:|" + "--:|" * len(cards), rows)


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


def all_tables(rows: list[Row], h200: dict[str, list[Comparison]], runs: list[Run], cases: list[Account]) -> list[str]:
    titles = {"gemm": "BF16 GEMM", "decode": "Qwen2.5-7B decode step", "hop": "Wilson hop, for each column"}
    return [
        *(measured_table(titles[kind], h200[kind]) for kind in h200),
        training_table(runs),
        *(published_table(rows, kind) for kind in (PREDICTION, FIT, ARITHMETIC)),
        account_table(cases),
    ]
