"""Rows of a report, as aligned text, as CSV and as LaTeX."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]


def _columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def as_text(rows: Rows) -> str:
    """Format rows as aligned columns, with text flush left and numbers flush right."""
    columns = []
    for name in _columns(rows):
        values = [row.get(name, "") for row in rows]
        shown = [name, *(f"{v:.5g}" if isinstance(v, float) else str(v) for v in values)]
        align = str.ljust if any(v and isinstance(v, str) for v in values) else str.rjust
        columns.append([align(text, max(map(len, shown))) for text in shown])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def as_csv(rows: Rows, *, quote_text: bool = False) -> str:
    """Format rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe.

    With `quote_text`, quotes tell a name such as "007" from a number.
    """

    def inert(value: Any) -> Any:
        risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky else value

    text = io.StringIO()
    writer = csv.DictWriter(
        text, _columns(rows), quoting=csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL
    )
    writer.writeheader()
    writer.writerows({name: inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # At the start of a row, [ and * would be read as options of the \\ before.
    "*": "{*}",
}


def as_latex(rows: Rows) -> str:
    """Format rows of `Report.table`, rounded at the second digit of each interval's width."""

    def text(words: str) -> str:
        return " ".join(words.split()).translate(str.maketrans(_LATEX)).replace("--", "-{}-{}")

    def line(row: Mapping[str, Any]) -> str:
        scales = (
            x for x in (row["high"] - row["low"], abs(row["mean"]) / 10, 10) if 0 < x < math.inf
        )
        places = max(0, 1 - math.floor(math.log10(next(scales))))
        mean, low, high, worst = (
            f"${row[name]:z.{places}f}$" if math.isfinite(row[name]) else "--"
            for name in ("mean", "low", "high", "worst")
        )
        names = text(row["problem"]), text(row["agent"]), row["measure"].replace("_", "-")
        failed = f"{row['failed']} of {row['out_of']}" if row["failed"] else 0
        cells = [*names, mean, f"[{low}, {high}]", worst, row["seeds"], failed]
        return " & ".join(map(str, cells)) + r" \\"

    header = r"Problem & Agent & Measure & Mean & 95\% interval & Worst & Seeds & Failed \\"
    lines = [r"\begin{tabular}{lllrcrrr}", r"\toprule", header, r"\midrule", *map(line, rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
