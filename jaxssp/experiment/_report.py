"""An experiment's results, and the tables that compare its cells."""

import dataclasses
import itertools
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxssp._core._archive import replacing, user_path
from jaxssp._core._arguments import choice
from jaxssp._core._statistics import estimate
from jaxssp._rollout._result import CURVES, RANKINGS, Result, curve_name
from jaxssp.experiment import _older, _pictures
from jaxssp.experiment._cell import Cell
from jaxssp.experiment._manifest import Manifest, View
from jaxssp.experiment._report_files import replacing_report
from jaxssp.experiment._store import Store
from jaxssp.experiment._tables import as_csv, as_latex, as_text

CHOOSING, HELD_OUT = slice(0, None, 2), slice(1, None, 2)
"""Even seeds choose a best setting, and odd seeds report it."""


@dataclasses.dataclass(frozen=True)
class Report:
    """Each cell's result, and the tables made from them.

    The tables are about the pseudo-regret, or the cost where the optimum is unknown. Intervals are
    Student's, at 95%. A mean leaves out the seeds that failed, so each has their count beside it,
    and fewer failures always rank before a lower mean.

    Attributes:
        results: By cell.
        rank_by: "total" compares the sum over the whole run. "final" compares the mean of an
            episode in its last quarter, or since the last point that was recorded before that.
    """

    results: dict[Cell, Result]
    rank_by: str = "total"

    def __post_init__(self) -> None:
        choice("rank_by", self.rank_by, RANKINGS)

    def ranked_by(self, rank_by: str) -> "Report":
        """The same results, compared by their "total" or their "final" performance."""
        return dataclasses.replace(self, rank_by=rank_by)

    def finals(self, cell: Cell) -> np.ndarray:
        """[seeds] The score of each seed of `cell` under `rank_by`; NaN for a seed that failed."""
        return self.results[cell]._score(self.rank_by)

    def _measure(self, cell: Cell) -> str:
        result = self.results[cell]
        name = curve_name(result, None)
        if self.rank_by == "total":
            return name
        return f"{name} per episode, last {result._last_quarter()[1]}"

    def _row(self, cell: Cell, seeds: slice = slice(None)) -> dict[str, Any]:
        """A table row with the statistics of `seeds`. Failures are counted among all seeds."""
        finals = self.finals(cell)
        numbers = np.arange(len(finals))[seeds]
        ordered = np.sort(finals[seeds])  # A failed seed is NaN, which sorts last.
        middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
        has_seeds = len(numbers) > 0  # A cell with one seed has no odd seed.
        return {
            "problem": cell.problem_title,
            "agent": cell.agent_title,
            "measure": self._measure(cell),
            **_summary(finals, seeds),
            "median": float(middle.mean()) if has_seeds else np.nan,
            "worst": float(ordered[-1]) if has_seeds else np.nan,
            "worst_seed": int(numbers[finals[seeds].argmax()]) if has_seeds else "",
        }

    def table(self) -> list[dict[str, Any]]:
        """A row for each cell: the mean with its interval, the median and the worst seed.

        A failed seed counts as worse than any other. So if any failed, `worst` is NaN and
        `worst_seed` is the first of them. The median is NaN if at least half failed.
        """
        return [self._row(cell) for cell in self.results]

    def _failed(self, cell: Cell) -> int:
        return int(np.count_nonzero(self.results[cell].status))

    def chosen(self) -> dict[Cell, slice]:
        """Each agent's best cell on each problem, with the seeds on which it may be reported.

        The best cell has the fewest failures among all seeds, and then the lowest mean of the even
        seeds. It is reported on the odd seeds, since the seeds that picked a winner flatter it. An
        agent with only one setting is reported on all seeds.
        """

        def score(cell: Cell) -> tuple[float, float]:
            summary = _summary(self.finals(cell), CHOOSING)
            return summary["failed"] / summary["out_of"], np.nan_to_num(summary["mean"], nan=np.inf)

        groups: dict[tuple[str, str], list[Cell]] = {}
        for cell in self.results:
            groups.setdefault((cell.problem_title, cell.agent), []).append(cell)
        return {
            min(cells, key=score): HELD_OUT if len(cells) > 1 else slice(None)
            for cells in groups.values()
        }

    def best(self) -> list[dict[str, Any]]:
        """The rows of the `chosen` cells, computed on the seeds that did not choose them.

        `seeds` is the number of those seeds. `failed` counts the failures among all `out_of` seeds
        of the cell.
        """
        return [self._row(cell, seeds) for cell, seeds in self.chosen().items()]

    def differences(self) -> list[dict[str, Any]]:
        """For each pair of `chosen` agents on a problem, the mean of first minus second, by seed.

        The mean leaves out each seed on which either failed, which flatters the agent that fails.
        So `better` names the agent with fewer failures. If those are equal, `better` names the one
        with the lower mean, or is "" if the interval holds 0.
        """
        rows = []
        for (first, a), (second, b) in itertools.combinations(self.chosen().items(), 2):
            if first.problem_title == second.problem_title:
                paired = self.finals(first) - self.finals(second)
                row = _summary(paired, a if a == b else HELD_OUT)
                row |= {"first_failed": self._failed(first), "second_failed": self._failed(second)}
                excess = row["first_failed"] - row["second_failed"]
                excess = excess or (row["low"] > 0) - (row["high"] < 0)
                row["better"] = "" if excess == 0 else "first" if excess < 0 else "second"
                names = {"first": first.agent_title, "second": second.agent_title}
                rows.append({"problem": first.problem_title, **names, **row})
        return rows

    def failures(self) -> str:
        """Which seeds of which cells failed, and why; "" if none did."""
        causes = ((cell, result.failures()) for cell, result in self.results.items())
        return "\n".join(f"{cell}: {line}" for cell, text in causes for line in text.splitlines())

    def __repr__(self) -> str:
        is_tuned = HELD_OUT in self.chosen().values()
        best = as_text(self.best()) if is_tuned else ""
        sections = {
            "All cells": as_text(self.table()),
            "Best settings, chosen on even seeds and reported on odd ones": best,
            "Paired differences, first less second": as_text(self.differences()),
            "Failures": self.failures(),
        }
        return "\n\n".join(f"{title}\n{text}" for title, text in sections.items() if text)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` over cell, seed and episode. It needs the `xarray` extra.

        Each label and option is a coordinate on `cell`; a problem's options start with `env_`.
        The count of failed seeds is the coordinate `failed`, so that it is still there after
        `mean("seed")`, which skips those seeds.
        """
        import xarray

        results = list(self.results.values())
        blank = np.full_like(results[0].cost, np.nan)
        data: dict[str, Any] = {}
        for name in *CURVES, "step_counts":
            curves = [blank if getattr(r, name) is None else getattr(r, name) for r in results]
            data[name] = ("cell", "seed", "episode"), np.stack(curves)
        for name in "status", "steps", "plans":
            data[name] = ("cell", "seed"), np.stack([getattr(r, name) for r in results])
        labels = [
            {"problem": cell.problem, "agent": cell.agent, **cell.agent_options}
            | {f"env_{name}": value for name, value in cell.problem_options.items()}
            for cell in self.results
        ]
        names = dict.fromkeys(itertools.chain(*labels))
        coordinates: dict[str, Any] = {n: ("cell", [row.get(n) for row in labels]) for n in names}
        coordinates["failed"] = "cell", list(map(self._failed, self.results))
        axes = {"cell": list(map(str, self.results)), "seed": np.arange(len(blank))}
        return xarray.Dataset(data, {**axes, "episode": results[0].episodes, **coordinates})

    def to_latex(self) -> str:
        """The `best` rows as a `tabular`, with each mean's 95% interval. It needs `booktabs`."""
        return as_latex(self.best())

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write `report.txt`, the tables as CSV and `table.tex`, and pictures under `plots/`.

        The files of an earlier report there are replaced or removed, and no others.
        """
        tables = {"cells": self.table(), "best": self.best(), "differences": self.differences()}
        texts = {f"{name}.csv": as_csv(rows) for name, rows in tables.items() if rows}
        texts |= {"report.txt": f"{self!r}\n", "table.tex": self.to_latex()}
        path = user_path(folder)
        pictures = _pictures.file_names(list(self.results), _pictures.extra_kinds(self.results))
        with replacing_report(path, [*texts, *pictures]):
            for name, text in texts.items():
                with replacing(path / name) as file:
                    file.write(text.encode())
            _pictures.draw_all(self.results, self.chosen(), self.rank_by, path)


def _summary(values: np.ndarray, seeds: slice) -> dict[str, Any]:
    """The mean and interval of `values[seeds]`, and the count of NaN (failures) in all `values`."""
    own = values[seeds]
    mean = estimate(own[~np.isnan(own)])
    counts = {"seeds": len(own), "failed": int(np.isnan(values).sum()), "out_of": len(values)}
    return counts | {"mean": float(mean.mean), "low": float(mean.low), "high": float(mean.high)}


def load_report(folder: str | os.PathLike[str]) -> Report:
    """Read the report of the last sweep that finished in a folder."""
    path = user_path(folder)
    manifest = Manifest.read(path)
    if manifest.report is None:
        raise ValueError(f"the sweep in {folder} is not finished: run it again")
    report = report_of(manifest.report, stores_of(path, manifest, manifest.report))
    for cell, result in report.results.items():
        if _older.may_be_wrong(manifest.cells[cell.folder].settings, result.settings):
            warnings.warn(
                f"{cell} may hold another problem's numbers, by a fault of jaxssp 0.3.0 and "
                "earlier: run its sweep again, which computes it anew",
                stacklevel=2,
            )
    if manifest.is_pending:
        warnings.warn(
            f"a later sweep in {folder} is not finished; this is the one before", stacklevel=2
        )
    return report


def stores_of(folder: Path, manifest: Manifest, view: View) -> dict[str, Store]:
    """Open a store for each folder of `view`. Cells that are the same computation share one."""
    records = {shown["folder"]: manifest.cells[shown["folder"]] for shown in view.cells}
    return {
        name: Store(folder / "cells" / name, record, view.run, manifest.runs)
        for name, record in records.items()
    }


def report_of(view: View, stores: dict[str, Store], rank_by: str = "total") -> Report:
    results = {}
    for shown in view.cells:
        cell = Cell(**shown["cell"])._stored_in(shown["folder"])
        results[cell] = stores[cell.folder].result(view.seeds)
        results[cell].settings.update(env=cell.problem)
    return Report(results, rank_by)
