"""Running an experiment's tiles, with checkpoints, and saving their results."""

import dataclasses
import functools
import time
from collections.abc import Generator, Iterator
from typing import Any

import jax

from jaxssp._rollout._result import Result, Settings
from jaxssp._sweep._pool import execute
from jaxssp._sweep._sizing import Sizing
from jaxssp.experiment import _hosts
from jaxssp.experiment._grid import Recipe
from jaxssp.experiment._packing import Launch
from jaxssp.experiment._sizer import Sizer
from jaxssp.experiment._store import Store


@dataclasses.dataclass(frozen=True)
class Work:
    """The cells to compute and their stores, both keyed by the name of the cell's folder."""

    recipes: dict[str, Recipe]
    stores: dict[str, Store]
    sizer: Sizer
    checkpoint_seconds: float
    keep_state: bool

    def compute(self, launches: list[Launch], progress: bool) -> None:
        """Run this process's share of `launches`."""
        share = launches[jax.process_index() :: jax.process_count()]
        own = [(launch, self.sizer.of_launch(self.recipes, launch)) for launch in share]
        tasks = [functools.partial(self._run_tile, launch, sizing) for launch, sizing in own]
        episodes = sum(
            len(part.seeds) * self.stores[part.name].run.points[-1]
            for launch in share
            for part in launch.parts
        )
        workers = min((sizing.workers for _, sizing in own), default=1)
        shown = progress and jax.process_index() == 0
        execute(tasks, jax.local_devices(), workers, episodes, progress=shown)

    def _run_tile(self, launch: Launch, sizing: Sizing, device: Any) -> Generator[int, None, None]:
        seed, lanes = self.recipes[launch.parts[0].name].seed, launch.lanes(self.recipes)
        tile = sizing.tile(lanes, seed, device)

        def so_far() -> Iterator[tuple[Store, range, Result]]:
            result, first = tile.result(keep_state=True), 0
            for part in launch.parts:
                own = result.take(slice(first, first := first + len(part.seeds)))
                settings = self.recipes[part.name].record.settings | sizing.settings(seed, device)
                own = dataclasses.replace(own, settings=Settings(settings))
                yield self.stores[part.name], part.seeds, own

        def save() -> None:
            for store, seeds, result in so_far():
                store.save("running", seeds, result)

        for part in launch.parts:
            self.stores[part.name].resume(part.seeds, tile, part.lane)
        saved = time.monotonic()
        try:
            for episodes in tile.chunks():
                if time.monotonic() - saved >= self.checkpoint_seconds:
                    save()
                    saved = time.monotonic()
                _hosts.stop_if_asked()
                yield episodes
        except (GeneratorExit, _hosts.Terminated):  # The sweep is being stopped.
            save()
            raise
        for store, seeds, result in so_far():
            store.finish(seeds, result, self.keep_state, self.sizer.seeds)
