"""The `Experiment` class: checking a grid, loading one from TOML, and running it into a folder."""

import collections
import contextlib
import dataclasses
import functools
import os
import tomllib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxssp import probes
from jaxssp._core._archive import open_text, user_path
from jaxssp._core._arguments import choice, integer, positive, real, root_seed
from jaxssp._rollout._own_code import with_own_code
from jaxssp._rollout._record import Record
from jaxssp._rollout._result import RANKINGS
from jaxssp._sweep import _sizing
from jaxssp._sweep._choosing import ENGINES
from jaxssp._sweep._resuming import going_on
from jaxssp._sweep._sizing import gigabytes
from jaxssp.experiment import _folder, _grid, _hosts, _packing
from jaxssp.experiment._computing import Work
from jaxssp.experiment._grid import Recipe
from jaxssp.experiment._manifest import Manifest, View
from jaxssp.experiment._packing import Launch
from jaxssp.experiment._planning import Planner
from jaxssp.experiment._report import Report, report_of, stores_of
from jaxssp.experiment._sizer import Sizer
from jaxssp.experiment._store import Store, warn_of_damage
from jaxssp.experiment._tables import as_text

_MAX_FILE_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Every problem × every agent × every setting, on the same seeds.

    An entry is a name, or a dictionary with `name`, an optional `label`, and options. An option
    that is a list is a grid. Making an experiment checks all of it.

    Attributes:
        problems: A `name` is a built-in problem, a file, or an `Env`. With `per_seed` true, each
            seed draws its own problem from a random family. `features` and its sizes are as for
            `envs.make`. Your own features go in a dictionary by label.
        agents: A `name` is a built-in agent, or a function `(env, num_episodes, **options)`.
        seeds: How many seeds.
        episodes: Episodes for each seed.
        seed: The root of all keys.
        record: As for `jaxssp.sweep`, without trajectories.
        max_steps: As for `jaxssp.sweep`.
        tile_width: As for `jaxssp.sweep`. By default, a cell that was begun on JAX on a CPU keeps
            the width that it began with.
        max_memory: As for `jaxssp.sweep`, in bytes.
        checkpoint_seconds: How often a long tile saves its state.
        engine: As for `jaxssp.sweep`. Under "auto", a cell keeps the engine that it began on.
        keep_state: Keep each seed's final state on disk, for `agent_state` and for a longer run.
        lock: Lock the folder against other sweeps. Some cluster file systems have no locks.
        probe: A function as for `Record`, or the name of one of `jaxssp.probes`.
        rank_by: What the report's tables compare: see `Report`.
        assume_unchanged: Go on with a stored cell of the same labels although your functions cannot
            be compared with its own, as for `jaxssp.sweep`. By default it is computed again.

    >>> Experiment(["detour"], [{"name": "lsvi-ucb", "bonus_scale": [0.5, 1]}], 64, 1000)
    Experiment(2 cells, 64 seeds, 1,000 episodes)
    """

    problems: Sequence[Any]
    agents: Sequence[Any]
    seeds: int
    episodes: int
    seed: int = 0
    record: Record | int | Sequence[int] | None = None
    max_steps: int | None = None
    tile_width: int | None = None
    max_memory: float | None = None
    checkpoint_seconds: float = 60.0
    engine: str = "auto"
    keep_state: bool = True
    lock: bool = True
    probe: Callable[..., Any] | str | None = None
    rank_by: str = "total"
    assume_unchanged: bool = False

    def __post_init__(self) -> None:
        for name in "seeds", "episodes":
            object.__setattr__(self, name, integer(name, getattr(self, name)))
        object.__setattr__(self, "seed", root_seed(self.seed))
        real("checkpoint_seconds", self.checkpoint_seconds)
        choice("engine", self.engine, ENGINES)
        choice("rank_by", self.rank_by, RANKINGS)
        for name in "keep_state", "lock", "assume_unchanged":
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be true or false, not {getattr(self, name)!r}")
        if self.tile_width is not None:
            integer("tile_width", self.tile_width)
        if self.max_memory is not None:
            positive("max_memory", self.max_memory)
        _ = self._recipes

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file with this class's fields. Problem files are relative to it."""
        path = user_path(path)
        with _grid.blaming(str(path)):
            with open_text(path, _MAX_FILE_BYTES) as file:
                table = tomllib.loads(file.read())
            for key in table:
                choice("key", key, [field.name for field in dataclasses.fields(cls)])
            required = "problems", "agents", "seeds", "episodes"
            if missing := [key for key in required if key not in table]:
                raise ValueError(
                    f"{', '.join(missing)} missing; plain keys go above the first table"
                )
            if isinstance(table["problems"], list):
                table["problems"] = [_relative_to(path.parent, p) for p in table["problems"]]
            return cls(**table)

    @functools.cached_property
    def _recipes(self) -> list[Recipe]:
        return _grid.recipes(
            _grid.choices("problems", self.problems),
            _grid.choices("agents", self.agents),
            self.seed,
            self.episodes,
            max_steps=self.max_steps,
            record=self._record(),
        )

    def _record(self) -> Record:
        record = self.record if isinstance(self.record, Record) else Record(self.record)
        probe = self.probe
        if isinstance(probe, str):
            probe = getattr(probes, choice("probe", probe.replace("-", "_"), probes.__all__))
        if probe is not None and record.probe is not None:
            raise ValueError("give a probe once: as probe, or in record")
        return record if probe is None else dataclasses.replace(record, probe=probe)

    def __repr__(self) -> str:
        sizes = f"{self.seeds:,} seeds, {self.episodes:,} episodes"
        return f"Experiment({len(self._recipes):,} cells, {sizes})"

    def _sizer(self) -> Sizer:
        return Sizer(self.seeds, self.engine, self.tile_width, self.max_memory)

    def _require_room_for_report(self) -> None:
        points = len(self._recipes[0].job.points)
        size = len(self._recipes) * self.seeds * (points * (3 * jnp.zeros(()).itemsize + 4) + 64)
        if size > 0.8 * _sizing.host_memory():
            raise MemoryError(
                f"the report needs about {gigabytes(size)} for all cells, and this host has "
                f"{gigabytes(_sizing.host_memory())}: record fewer points, or split the experiment"
            )

    def describe(self) -> str:
        """Return a table of each cell's engine, tiles and memory, without running anything."""
        self._require_room_for_report()
        sizer, recipes = self._sizer(), {str(n): each for n, each in enumerate(self._recipes)}
        backlogs = []
        for name, recipe in recipes.items():
            new = sizer.of_new_cell(recipe)
            backlogs.append(
                sizer.backlog(name, recipe, new.engine, new.width, np.arange(self.seeds))
            )
        tiles = collections.defaultdict(list)
        for launch in _packing.launches(backlogs, self.seeds, sizer.width_for):
            for name in {part.name for part in launch.parts}:
                tiles[name].append(launch)
        rows = [
            {
                "cell": str(recipe.cell),
                "engine": tiles[name][0].engine,
                "tile width": tiles[name][0].width,
                "tiles": len(tiles[name]),
                "memory": gigabytes(sizer.of_launch(recipes, tiles[name][0]).total_bytes),
            }
            for name, recipe in recipes.items()
        ]
        return f"{self!r}\n{as_text(rows)}"

    def run(self, out: str | os.PathLike[str], *, progress: bool = True) -> Report:
        """Compute what the folder `out` lacks, and return the report on this experiment.

        Calling it again continues an interrupted run. After any change it computes only what is
        new, and drops no result. SIGTERM saves every tile and exits. After
        `jax.distributed.initialize`, call it in every process with one shared folder, and they
        divide the work.
        """
        folder, recipes = user_path(out), _grid.identified(self._recipes)
        self._require_room_for_report()
        sizer = self._sizer()
        with _hosts.stopping_on_sigterm(), contextlib.ExitStack() as held:
            plan = _hosts.on_leader(functools.partial(self._claim, folder, recipes, sizer, held))
            manifest = Manifest.of(plan)
            assert manifest.report is not None
            stores = stores_of(folder, manifest, manifest.report)
            self._compute(recipes, manifest.report, stores, sizer, progress)
            _hosts.on_leader(functools.partial(self._conclude, folder, manifest, stores))
            if jax.process_index() != 0:  # Process 0 has merged the files that were read here.
                stores = stores_of(folder, manifest, manifest.report)
            report = report_of(manifest.report, stores, self.rank_by)
        if failures := report.failures():
            warnings.warn(failures, RuntimeWarning, stacklevel=2)
        return report

    def _claim(
        self, folder: Path, recipes: list[Recipe], sizer: Sizer, held: contextlib.ExitStack
    ) -> Any:
        """Lock the folder, and add the cells to its manifest.

        Returns, as a dictionary, the manifest to write once the run has finished.
        """
        held.enter_context(_folder.locked(folder, self.lock))
        manifest = _folder.manifest_of(folder)
        points = self._record().points
        planner = Planner(folder, manifest, sizer, self.assume_unchanged)
        view = planner.plan(recipes, listed=np.ndim(points) > 0)  # type: ignore[arg-type]
        _folder.clear_partial(folder)
        dataclasses.replace(manifest, is_pending=manifest.report != view).write(folder)
        return dataclasses.asdict(dataclasses.replace(manifest, report=view, is_pending=False))

    def _compute(
        self,
        recipes: list[Recipe],
        view: View,
        stores: dict[str, Store],
        sizer: Sizer,
        progress: bool,
    ) -> None:
        cells = {}
        for shown, recipe in zip(view.cells, recipes, strict=True):
            capacity = stores[shown["folder"]].record.settings.get("max_horizon")
            job = with_own_code(going_on(recipe.job, view.run.points, capacity))
            cells[shown["folder"]] = dataclasses.replace(recipe, job=job)

        def lay_out() -> list[Launch]:
            backlogs = []
            for name, recipe in cells.items():
                seeds, stored = stores[name].missing(self.seeds), stores[name].record.settings
                for path, message in stores[name].damage.items():
                    warn_of_damage(path, message)
                engine, width = stored["engine"], stored["tile_width"]
                backlogs.append(sizer.backlog(name, recipe, engine, width, seeds))
            return _packing.launches(backlogs, self.seeds, sizer.width_for)

        launches = list(map(Launch.of, _hosts.on_leader(lay_out)))
        work = Work(cells, stores, sizer, self.checkpoint_seconds, self.keep_state)
        _hosts.on_all(functools.partial(work.compute, launches, progress))

    def _conclude(self, folder: Path, manifest: Manifest, stores: dict[str, Store]) -> None:
        for store in stores.values():
            store.merge(self.seeds)
        manifest.write(folder)


def _relative_to(folder: Path, entry: Any) -> Any:
    """Return a problem entry with its file, if it names one, taken relative to `folder`."""
    entry = {"name": entry} if isinstance(entry, str) else entry
    name = entry.get("name") if isinstance(entry, dict) else None
    if isinstance(name, str) and Path(name).suffix:
        return entry | {"name": folder / user_path(name)}
    return entry
