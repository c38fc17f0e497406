"""Choosing the engine and tile width of an experiment's cells."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from jaxssp._fused import BuildError
from jaxssp._sweep import _sizing
from jaxssp._sweep._sizing import Sizing
from jaxssp.experiment._grid import Recipe, blaming
from jaxssp.experiment._packing import Backlog, Launch, program_of


@dataclasses.dataclass(frozen=True)
class Sizer:
    """Calls `_sizing.size` with an experiment's options, and caches the answer for each program."""

    seeds: int
    engine: str
    tile_width: int | None
    max_memory: float | None
    _known: dict[Hashable, Sizing] = dataclasses.field(default_factory=dict)

    def of_new_cell(self, recipe: Recipe) -> Sizing:
        """Choose the engine and the tile width with which a new cell begins."""
        options = {"tile_width": self.tile_width, "own_problems": recipe.problem.per_seed}
        return self._size(recipe, engine=self.engine, **options)

    def backlog(
        self, name: str, recipe: Recipe, engine: str, width: int, seeds: np.ndarray
    ) -> Backlog:
        """Make the backlog of a cell that was begun on `engine` with tiles of `width`.

        The experiment's `tile_width` comes first. Without one, the cell keeps `width` only where
        the width affects rounding.
        """
        keeps_width = _sizing.width_changes_bits(engine, recipe.job, jax.local_devices()[0])
        kept = self.tile_width or (width if keeps_width else None)
        return Backlog(name, recipe, engine, kept, seeds)

    def width_for(self, backlog: Backlog, lanes: int, own_problems: bool) -> int:
        options = {"num_lanes": lanes, "own_problems": own_problems}
        return self._of_begun(backlog.recipe, engine=backlog.engine, **options).width

    def of_launch(self, recipes: dict[str, Recipe], launch: Launch) -> Sizing:
        options = {"tile_width": launch.width, "own_problems": launch.varies == "problem"}
        return self._of_begun(recipes[launch.parts[0].name], engine=launch.engine, **options)

    def _of_begun(self, recipe: Recipe, **options: Any) -> Sizing:
        try:
            return self._size(recipe, **options)
        except BuildError as error:
            raise BuildError(f"{recipe.cell} was begun on the fused engine; {error}") from None

    def _size(self, recipe: Recipe, **options: Any) -> Sizing:
        key = program_of(recipe), tuple(options.items())
        if key not in self._known:
            with blaming(str(recipe.cell)):
                self._known[key] = _sizing.size(
                    recipe.job,
                    0,
                    self.seeds,
                    jax.local_devices(),
                    max_memory=self.max_memory,
                    may_gain_seeds=True,
                    processes=jax.process_count(),
                    **options,
                )
        return self._known[key]
