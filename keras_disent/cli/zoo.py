"""`keras-disent zoo list`."""

import json
from typing import Annotated

from typer import Option


def list_checkpoints(as_json: Annotated[bool, Option("--json", help="Print the complete records.")] = False) -> None:
    """List the trained checkpoints."""
    from keras_disent.zoo import records

    checkpoints = records.list()
    if as_json:
        print(json.dumps([record.model_dump(mode="json") for record in checkpoints], indent=2))
        return
    rows = [("Name", "Accuracy", "Tested on", "Size", "Licence", "Weights")]
    for record in checkpoints:
        test = record.test_data
        rows.append(
            (
                record.name,
                "" if record.accuracy is None else f"{record.accuracy:.2%}",
                f"{test.name}:{test.split}" if test else "",
                f"{record.size / 1e6:.1f} MB",
                record.licence or "",
                f"hf://{record.hub.repo}" if record.hub else "bundled",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
