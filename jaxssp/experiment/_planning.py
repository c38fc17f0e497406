"""Matching each cell of an experiment to a stored cell, or giving it a new folder."""

import collections
import contextlib
import dataclasses
import itertools
import json
import warnings
from pathlib import Path
from typing import Any

from jaxssp._sweep import _resuming, _sizing
from jaxssp.experiment import _older
from jaxssp.experiment._cell import file_name
from jaxssp.experiment._grid import Recipe
from jaxssp.experiment._manifest import CellRecord, Extent, Manifest, View
from jaxssp.experiment._sizer import Sizer
from jaxssp.experiment._store import Store, read


class Planner:
    """Adds an experiment's cells to `manifest`. Two indexes keep the time linear in the cells."""

    def __init__(
        self, folder: Path, manifest: Manifest, sizer: Sizer, assume_unchanged: bool
    ) -> None:
        self._folder = folder
        self._manifest = manifest
        self._cells = manifest.cells
        self._sizer = sizer
        self._assume_unchanged = assume_unchanged
        self._by_key: dict[str, list[str]] = collections.defaultdict(list)
        self._by_label: dict[str, list[str]] = collections.defaultdict(list)
        for name in manifest.cells:
            self._index(name)

    def _index(self, name: str) -> None:
        self._by_key[self._cells[name].key].append(name)
        self._by_label[self._cells[name].label].append(name)

    def plan(self, recipes: list[Recipe], listed: bool) -> View:
        """Find or make a folder for each recipe, and return the view of them.

        `listed` is True if the user listed the points to record.
        """
        run = self._extent(recipes, listed)
        shown = []
        self._manifest.add(run)
        for recipe in recipes:
            name = self._find_same_cell(recipe) or self._find_older_revision(recipe, run)
            name = name or self._begin(recipe)
            shown.append({"cell": dataclasses.asdict(recipe.cell), "folder": name})
        shown = json.loads(json.dumps(shown))  # As it will be read back.
        return View(self._sizer.seeds, run, shown)

    def _extent(self, recipes: list[Recipe], listed: bool) -> Extent:
        """Choose the points to record.

        A run that continues a shorter one keeps the shorter one's points, since none can be added
        among episodes already played. If that would lose a point that the user listed, the points
        are as asked.
        """
        job = recipes[0].job
        runs = self._manifest.runs
        report = self._manifest.report
        asked, max_steps = job.points.tolist(), int(job.max_steps)
        for run in runs:
            if run.asked == asked:
                return Extent(run.points, max_steps, asked)
        likeliest = [report.run, *reversed(runs)] if report else reversed(runs)
        shorter = [run.points for run in likeliest if run.points[-1] < asked[-1]]
        if shorter and any(recipe.record.key in self._by_key for recipe in recipes):
            points = _resuming.joined(max(shorter, key=max), asked).tolist()
            if not listed or set(asked) <= set(points):
                return Extent(points, max_steps, asked)
        return Extent(asked, max_steps, asked)

    def _has_suitable_engine(self, record: CellRecord, recipe: Recipe) -> bool:
        """Whether the cell's engine and tile width suit this run."""
        engine, width = record.settings["engine"], record.settings["tile_width"]
        has_width = _sizing.ignores_width(engine, recipe.job) or self._sizer.tile_width in (
            None,
            width,
        )
        return self._sizer.engine in ("auto", engine) and has_width

    def _fault_of(self, name: str, recipe: Recipe) -> str | None:
        """Return why a cell from before format 4 is suspect, judging by seed 0's file, or None."""
        record, place = self._cells[name], self._folder / "cells" / name
        if "hash_version" in record.settings:
            return None
        for path in [*place.glob("result.npz"), *place.glob("*-0-*.npz")]:
            with contextlib.suppress(ValueError):
                result = read(path)[0]
                if _older.may_be_wrong(record.settings, result.settings):
                    return "numbers that may be another problem's"
                is_other = _resuming.has_other_optimum(result, recipe.job.reference)
                return "another optimum in its regret" if is_other else None
        return None

    def _find_same_cell(self, recipe: Recipe) -> str | None:
        """Return the folder of a stored cell that computes `recipe`, under any label, or None.

        A cell of the fused engine is preferred, and the chosen cell takes today's hashes. A cell
        whose functions cannot be compared needs `assume_unchanged` and the same label. If several
        such cells differ in their hashes, none is chosen, as the user may mean any.
        """
        found, vouched = {}, {}
        for name in self._by_key.get(recipe.record.key, []):
            record = self._cells[name]
            settings, doubt = recipe.compared_with(record)
            is_same = self._has_suitable_engine(record, recipe) and recipe.has_hashes(settings)
            if is_same and recipe.has_problems_of(record) and not self._fault_of(name, recipe):
                if not doubt:
                    found[name] = settings
                elif self._assume_unchanged and record.label == recipe.record.label:
                    vouched[name] = settings
        # Between cells whose hashes differ, there is no telling which the user means.
        stored = {tuple(map(self._cells[n].settings.get, _resuming.PROGRAMS)) for n in vouched}
        if not found and len(stored) == 1:
            found = dict([vouched.popitem()])
        if not found:
            return None
        name = min(found, key=lambda name: found[name]["engine"] != "fused")
        self._cells[name] = dataclasses.replace(self._cells[name], settings=found[name])
        return name

    def _find_older_revision(self, recipe: Recipe, run: Extent) -> str | None:
        """The folder where an older revision of the agent has finished this cell, if any."""
        for name in reversed(self._by_label.get(recipe.record.label, [])):
            record = self._cells[name]
            if self._has_suitable_engine(record, recipe) and recipe.is_revision_of(record):
                store = Store(self._folder / "cells" / name, record, run, [])
                is_finished = not store.missing(self._sizer.seeds).size
                if is_finished and not self._fault_of(name, recipe):
                    _warn(
                        f"{recipe.cell} is reported as revision {record.settings['revision']} of "
                        "the agent computed it; for today's, choose another folder"
                    )
                    return name
        return None

    def _begin(self, recipe: Recipe) -> str:
        """Add a new cell to the manifest, and return the name of its folder."""
        label, sizing = recipe.record.label, self._sizer.of_new_cell(recipe)
        settings = recipe.record.settings | {"engine": sizing.engine, "tile_width": sizing.width}
        if earlier := self._by_label.get(label):
            reason = self._why_not(earlier[-1], recipe, settings)
            _warn(f"{recipe.cell} is computed again, beside the earlier one, which has {reason}")
        title = f"{recipe.cell.problem} {recipe.cell.agent}"
        names = (file_name(title, [label, settings, *[n] * bool(n)]) for n in itertools.count())
        name = next(name for name in names if name not in self._cells)
        self._cells[name] = dataclasses.replace(recipe.record, settings=settings)
        self._index(name)
        return name

    def _why_not(self, name: str, recipe: Recipe, settings: dict[str, Any]) -> str:
        """Say how the stored cell `name` differs from one with `settings`, for a warning."""
        stored, doubt = recipe.compared_with(self._cells[name])
        if "revision" in stored and stored["revision"] != settings.get("revision"):
            return f"revision {stored['revision']} of the agent"
        reason = _resuming.difference(stored, settings) or self._fault_of(name, recipe)
        if doubt and not reason:
            return f"{doubt}; to go on with such a cell, set assume_unchanged"
        return reason or "other settings for some seeds"


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
