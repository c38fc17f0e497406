"""What the cells of a table mean: numbers, and the labels of states and actions."""

import re
import unicodedata
from typing import Any

import numpy as np

from jaxssp._core._arguments import choice
from jaxssp.envs._readers._outcomes import number

_WHOLE = re.compile(r"(0|[1-9]\d{0,14})([.,]0+)?")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,000 may be one or a thousand.
_SPACED = re.compile(r"-?[1-9]\d{0,2}(\s\d{3})+([.,]\d*)?")  # 1 000 can only be a thousand.


class Numbers:
    """Numbers with a decimal point, or else all with a decimal comma."""

    def __init__(self, decimal: str | None) -> None:
        self._given = decimal and choice("decimal", decimal, (".", ","))
        self._mark = self._given
        self._doubts: dict[str, tuple[int, str]] = {}

    def read(self, text: str, line: int, what: str) -> float:
        text = text.replace("−", "-")  # The minus sign of typeset text.
        if text.endswith("%"):
            return self.read(text.removesuffix("%").rstrip().replace("%", "?"), line, what) / 100
        if _SPACED.fullmatch(text):
            text = "".join(text.split())
        if self._given:
            thousands = "." if self._given == "," else ","
            if re.fullmatch(rf"-?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{self._given}]\d*)?", text):
                text = text.replace(thousands, "")
        for mark in ".,":
            if mark in text and mark != self._mark:
                if not self._given and _GROUPED.fullmatch(text):
                    self._doubts.setdefault(mark, (line, text))
                elif self._mark:
                    raise self._unclear(line, text)
                else:
                    self._mark = mark
        return number(text.replace(",", "."), line, what)

    def decimal_mark(self, usual: str | None) -> str | None:
        """The mark that all numbers so far have used. Raises if one of them is in doubt."""
        settled = self._mark or usual
        for mark, doubt in self._doubts.items():
            if mark != settled:
                raise self._unclear(*doubt)
        return settled

    def _unclear(self, line: int, text: str) -> ValueError:
        return ValueError(
            f"line {line}: {text[:40]!r} may have a decimal mark or a mark for thousands: write "
            "all numbers alike, and pass decimal='.' or decimal=','"
        )


class Numbering:
    """The labels of states or actions, numbered as they first appear."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers: dict[str, int] = {}  # By each way in which a label is written.

    def add(self, label: str) -> int:
        spelling = _composed(label)
        if spelling not in self._numbers:
            self._numbers[spelling] = len(self.names)
            self.names.append(label)
        return self._numbers[spelling]

    def order_by_size(self, columns: list[np.ndarray], decimal_mark: str | None) -> None:
        """If all are whole numbers, renumber them and `columns`. Then 2.0 and 2 are one label."""
        matches = [_WHOLE.fullmatch(name) for name in self.names]
        if not all(matches) or self._may_be_thousands(columns, decimal_mark):
            return
        values, places = np.unique([int(m[1]) for m in matches if m], return_inverse=True)
        self._numbers = dict(zip(self.names, places.tolist(), strict=True))
        self.names = list(map(str, values.tolist()))
        self._numbers.update({name: place for place, name in enumerate(self.names)})
        for column in columns:
            column[:] = places[column]

    def _may_be_thousands(self, columns: list[np.ndarray], decimal_mark: str | None) -> bool:
        """True if a label such as 1.000 could mean a thousand.

        It is surely 1 only in a column whose labels all have the file's decimal mark.
        """
        is_grouped = np.array([bool(_GROUPED.fullmatch(name)) for name in self.names])
        if decimal_mark is None:
            return bool(is_grouped.any())
        has_mark = np.array([decimal_mark in name for name in self.names])
        return any(is_grouped[column].any() and not has_mark[column].all() for column in columns)

    def find(self, what: str, label: Any) -> int:
        """The number of the label that an option names."""
        text = _composed(str(label).strip())
        if isinstance(label, float):  # On the command line, 1.10 and 1.1 both become this.
            alike = {n: name for name, n in self._numbers.items() if _has_value(name, label)}
            if len(alike) > 1:
                first, second, *_ = alike.values()
                raise ValueError(
                    f"the {what} {label} may be {first!r} or {second!r}: pass its name as text, "
                    f"which on the command line is '\"{second}\"'"
                )
            text = next(iter(alike.values()), text)
        if text not in self._numbers:
            choice(what, text, self.names)
        return self._numbers[text]


def _composed(label: str) -> str:
    """A label in one Unicode form, as systems differ in whether é is one character or two."""
    return unicodedata.normalize("NFC", label)


def _has_value(name: str, value: float) -> bool:
    try:
        return float(name) == value
    except ValueError:
        return False
