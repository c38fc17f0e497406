"""The manifest, `experiment.json`, which lists the cells and the runs in an experiment's folder."""

import dataclasses
import functools
import json
import re
from pathlib import Path
from typing import Any, Self

from jaxssp._core._archive import NewerFormat, replacing
from jaxssp._sweep._resuming import MAY_DIFFER, PROGRAMS, rounded
from jaxssp.agents._catalog import is_default
from jaxssp.experiment import _older
from jaxssp.experiment._cell import digest

NAME = "experiment.json"
FORMAT_VERSION = 4
_NOT_IN_KEY = re.compile(
    "|".join([*MAY_DIFFER, *PROGRAMS, "engine", "tile_width", "env", "env_.*", "problem_words"])
    + "|(seed_0_)?method|hash_(version|libraries|unknown)"
)


@dataclasses.dataclass(frozen=True)
class Extent:
    """The length of a run: the episode counts at which it records, and its step limit."""

    points: list[int]
    max_steps: int
    # The points that the user asked for. A run that continues another keeps that one's instead.
    asked: list[int] = dataclasses.field(compare=False)

    @functools.cached_property
    def tag(self) -> str:
        """A short name for this extent, for use in file names."""
        return f"{self.points[-1]}x{digest([self.points, self.max_steps])[:8]}"

    def leads_to(self, other: "Extent") -> bool:
        """Whether `other` can continue this run: the same first points, and no lower step limit."""
        return self.points == other.points[: len(self.points)] and self.max_steps <= other.max_steps


@dataclasses.dataclass(frozen=True)
class CellRecord:
    """What the seeds in one folder under `cells/` were computed from."""

    title: str
    label: str  # The `Cell._name` under which the cell was begun.
    settings: dict[str, Any]  # Those of its results, with the agent's revision and the hashes.

    @functools.cached_property
    def key(self) -> str:
        """A hash of the problem's arrays, the settings, the revision and the seed.

        The planner looks cells up by this key, and then compares what it leaves out: the engine and
        the tile width, which an experiment may leave open, and the hashes of functions, which
        cannot always be compared.
        """
        settings, agent = self.settings, self.settings["agent"]
        names = (name for name in settings if not _NOT_IN_KEY.fullmatch(name))
        if settings["per_seed"]:  # These settings include the options as given, defaults too.
            names = (name for name in names if not is_default(agent, name, settings[name]))
        return digest({name: rounded(settings[name]) for name in names})


@dataclasses.dataclass(frozen=True)
class View:
    """The cells, the seeds and the extent that one sweep reports on."""

    seeds: int
    run: Extent
    cells: list[dict[str, Any]]  # The fields of each `Cell`, and its folder.


@dataclasses.dataclass
class Manifest:
    cells: dict[str, CellRecord] = dataclasses.field(default_factory=dict)  # By folder.
    runs: list[Extent] = dataclasses.field(default_factory=list)
    report: View | None = None  # The last sweep that finished.
    is_pending: bool = False  # A different sweep has begun since `report`, and not finished.

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a manifest of any format so far. Raises ValueError if it is missing or damaged."""
        path = folder / NAME
        try:
            stored = json.loads(path.read_bytes())
            if "run" not in stored and stored.pop("checksum") != digest(stored):
                raise ValueError("its checksum is wrong")
            if (version := stored.pop("format_version")) > FORMAT_VERSION:
                raise NewerFormat(f"{path} has format {version}, which needs a newer jaxssp")
            return cls.of(stored if version >= 3 else _older.manifest(version, stored))
        except NewerFormat:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError) as error:
            raise ValueError(
                f"{path} is missing or damaged ({error}): run the sweep again, which rebuilds it"
            ) from None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        cells = {name: CellRecord(**record) for name, record in fields["cells"].items()}
        report = fields["report"]
        view = View(report["seeds"], Extent(**report["run"]), report["cells"]) if report else None
        return cls(cells, [Extent(**run) for run in fields["runs"]], view, fields["is_pending"])

    def add(self, run: Extent) -> None:
        if not any(run == known and run.asked == known.asked for known in self.runs):
            self.runs.append(run)

    def write(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        with replacing(folder / NAME) as file:
            file.write(json.dumps(content | {"checksum": digest(content)}, indent=1).encode())
