"""Rows of a report, as aligned text and as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]


def _columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def as_text(rows: Rows) -> str:
    """Text to the left, numbers to the right."""
    columns = []
    for name in _columns(rows):
        values = [row.get(name, "") for row in rows]
        shown = [name, *(f"{v:.5g}" if isinstance(v, float) else str(v) for v in values)]
        align = str.ljust if any(v and isinstance(v, str) for v in values) else str.rjust
        columns.append([align(text, max(map(len, shown))) for text in shown])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def as_csv(rows: Rows) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky else value

    text = io.StringIO()
    writer = csv.DictWriter(text, _columns(rows))
    writer.writeheader()
    writer.writerows({name: inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()
