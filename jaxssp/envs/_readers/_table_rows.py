"""The header and the rows of a `.csv` or `.tsv` file, as a spreadsheet saves them."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

_HEADER_WITHIN = 1000  # Lines.
_SEPARATORS = ",;\t|"
_TITLES = {  # Each column's titles: ours first, and then that of CRAAM and MDPs.jl.
    "state": ("state", "idstatefrom"),
    "action": ("action", "idaction"),
    "next_state": ("nextstate", "idstateto"),
    "probability": ("probability",),
    "cost": ("cost", "reward"),
}


@dataclasses.dataclass(frozen=True)
class HeaderRow:
    line: int
    separator: str
    titles: list[str]  # In lower case, and without spaces, dashes or underscores.
    places: dict[str, int]  # Where each column that is read stands.

    @property
    def has_rewards(self) -> bool:
        return "cost" in self.places and self.titles[self.places["cost"]] == "reward"


def read(
    file: Iterator[str], *, with_costs: bool
) -> tuple[HeaderRow, Iterator[tuple[int, list[str]]]]:
    """The header, and each row's line with its state, action, next state, probability and cost."""
    head = list(itertools.islice(file, _HEADER_WITHIN))
    header = _header(head, [column for column in _TITLES if with_costs or column != "cost"])
    return header, _rows(itertools.chain(head[header.line :], file), header)


def _cells(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _title(cell: str) -> str:
    return re.sub(r"[\s_-]+", "", cell.lower())


def _places(titles: list[str], columns: list[str]) -> dict[str, int]:
    places: dict[str, int] = {}
    for column in columns:
        for title in _TITLES[column]:
            if title in titles:
                places.setdefault(column, titles.index(title))
    return places


def _header(head: list[str], columns: list[str]) -> HeaderRow:
    nearest = HeaderRow(1, ",", [], {})
    for (line, text), separator in itertools.product(enumerate(head, start=1), _SEPARATORS):
        try:
            titles = [_title(cell) for cell in next(_cells([text], separator), [])]
        except csv.Error:
            continue
        header = HeaderRow(line, separator, titles, _places(titles, columns))
        if len(header.places) == len(columns):
            for place in header.places.values():
                if titles.count(titles[place]) > 1:
                    raise ValueError(f"line {line} has two columns named {titles[place]}")
            return header
        if len(header.places) > len(nearest.places):
            nearest = header
    lacking = [column for column in columns if column not in nearest.places]
    remedy = ". Without costs, pass cost=1 to count steps" if lacking == ["cost"] else ""
    raise ValueError(
        f"line {nearest.line} lacks {', '.join(lacking)}: a header must name "
        f"{', '.join(columns)}{remedy}"
    )


def _rows(lines: Iterator[str], header: HeaderRow) -> Iterator[tuple[int, list[str]]]:
    """The rows of data, without other columns, blank rows and repeats of the header."""
    reader, width = _cells(lines, header.separator), len(header.titles)
    columns, places = list(header.places), list(header.places.values())
    model_place = None  # The column that tells apart the models of a robust CRAAM problem.
    if "idoutcome" in header.titles and "state" not in header.titles:
        model_place = header.titles.index("idoutcome")
    models = set()
    try:
        for cells in reader:
            line = header.line + reader.line_num
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise ValueError(f"line {line} has more cells than the header")
                cells += [""] * width
            row = [cells[place].strip() for place in places]
            if not any(row) or row[3].lower() == "probability":
                continue
            if not all(row):
                raise ValueError(f"line {line} has no {columns[row.index('')]}")
            if model_place is not None:
                models.add(cells[model_place].strip())
                if len(models) > 1:
                    raise ValueError(
                        f"line {line} has a second idoutcome, and a set of models is not "
                        "supported: keep the rows of one idoutcome"
                    )
            yield line, row
    except csv.Error as error:
        raise ValueError(f"line {header.line + reader.line_num}: {error}") from None
