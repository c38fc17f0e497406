"""What the cells of a table mean: numbers, and the labels of states and actions."""

import re
import unicodedata
from typing import Any

import numpy as np

from jaxssp._core._arguments import choice
from jaxssp.envs._readers._outcomes import number

_WHOLE = re.compile(r"(0|[1-9]\d{0,14})([.,]0+)?")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,000 may be one or a thousand.


class Numbers:
    """Reads a table's numbers, which must all have the same decimal mark.

    The mark is `decimal`, or else that of the first number that has only one reading, such as 0,5.
    Spaces may group thousands. A point or a comma may do so only if `decimal` names the other.
    """

    def __init__(self, decimal: str | None) -> None:
        self._mark = decimal and choice("decimal", decimal, (".", ","))
        separator = {".": r"[\s,]", ",": r"[\s.]"}.get(decimal or "", r"\s")
        self._thousands = re.compile(rf"-?[1-9]\d{{0,2}}(?:({separator})\d{{3}})+(?!\1)([.,]\d*)?")
        self._first_uses: dict[str, tuple[int, str]] = {}  # The line and the text, for each mark.

    def read(self, text: str, line: int, what: str) -> float:
        """The value of a cell: a decimal, a fraction or a percentage. `what` names it in errors."""
        digits = text.replace("−", "-").removesuffix("%").rstrip()  # − is the typeset minus sign.
        if grouped := self._thousands.fullmatch(digits):
            digits = digits.replace(grouped[1], "")
        for mark in ".,":
            if mark in digits:
                self._first_uses.setdefault(mark, (line, text))
                if not self._mark and not _GROUPED.fullmatch(digits):
                    self._mark = mark
        if self._mark and len(self._first_uses) > 1:
            self.decimal_mark(usual=None)  # Raises, as two marks cannot both be the decimal one.
        return number(digits.replace(",", "."), line, what) / (100 if text.endswith("%") else 1)

    def decimal_mark(self, usual: str | None) -> str | None:
        """The file's decimal mark, or `usual` if no number shows it. Raises if one has another."""
        settled = self._mark or usual
        for mark, (line, text) in self._first_uses.items():
            if mark != settled:
                raise ValueError(
                    f"line {line}: {text[:40]!r} may have a decimal mark or a mark for thousands: "
                    "write all numbers alike, and pass decimal='.' or decimal=','"
                )
        return settled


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
        """If all labels are whole numbers, renumber them by size, also in `columns`, in place.

        Labels of equal value, such as 2.0 and 2, become one.
        """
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
