"""A cell, which is one problem with one agent, and its titles and file names."""

import dataclasses
import functools
import hashlib
import json
import re
from typing import Any


def titled(label: str, options: dict[str, Any]) -> str:
    return " ".join([label, *(f"{name}={value}" for name, value in options.items())])


def readable_name(title: str) -> str:
    """`title` as a file name. A dot would start an extension in LaTeX, so 0.5 becomes 0p5."""
    return re.sub(r"\W+", "-", re.sub(r"(?<=\d)\.(?=\d)", "p", title))[:60].strip("-")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_name(title: str, identity: Any) -> str:
    """A name that is safe on any file system, and differs wherever `identity` does."""
    words = re.sub(r"[^A-Za-z0-9]+", "-", title)[:60].strip("-")
    return f"{words}-{digest(identity)[:10]}".lstrip("-")


@dataclasses.dataclass(frozen=True)
class Cell:
    """One problem and one agent, by label, each with one value for its options."""

    problem: str
    problem_options: dict[str, Any]
    agent: str
    agent_options: dict[str, Any]
    _sizes: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @property
    def problem_title(self) -> str:
        """The label and options. Named features add their default sizes and their dimension d."""
        title = titled(self.problem, self.problem_options)
        return f"{title} ({titled('', self._sizes).strip()})" if self._sizes else title

    @property
    def agent_title(self) -> str:
        return titled(self.agent, self.agent_options)

    @functools.cached_property
    def _name(self) -> str:
        """A file name from the labels and options. Option order and 1 against 1.0 do not count."""
        identity = json.loads(json.dumps(dataclasses.astuple(self)[:4]), parse_int=float)
        return file_name(f"{self.problem} {self.agent}", identity)

    @property
    def folder(self) -> str:
        """For a cell of a report, the name of its folder under `cells/`."""
        return vars(self).get("_folder", self._name)

    def _stored_in(self, folder: str) -> "Cell":
        cell = dataclasses.replace(self)
        vars(cell)["_folder"] = folder
        return cell

    def __hash__(self) -> int:
        return hash(self._name)

    def __str__(self) -> str:
        return f"{self.agent_title} on {self.problem_title}"
