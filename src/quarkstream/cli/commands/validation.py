"""quarkstream validation"""

from quarkstream.cli.options import Json
from quarkstream.cli.output import print_json


def command(as_json: Json = False) -> None:
    """Check the simulated machines against real ones. It prints published and H200 figures beside predictions."""
    from quarkstream.room.validation.measured import h200_comparisons
    from quarkstream.room.validation.published import published_rows
    from quarkstream.room.validation.tables import all_tables

    rows, h200 = published_rows(), h200_comparisons()
    if not as_json:
        print("\n\n".join(all_tables(rows, h200)))
        return
    measured = {f"h200_{kind}": [each._asdict() | {"error": each.error} for each in h200[kind]] for kind in h200}
    print_json({"published": [row._asdict() | {"error": row.error} for row in rows]} | measured)
