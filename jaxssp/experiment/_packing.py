"""Packing an experiment's seeds into tiles. Cells that differ only in numbers can share a tile."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxssp import agents, envs
from jaxssp._core._identity import has_own_code, is_built_in
from jaxssp._core._tracing import shapes_of
from jaxssp._core._tree import num_bytes, stack
from jaxssp._rollout._loop import Job
from jaxssp._sweep import _sizing
from jaxssp._sweep._lanes import Lanes, split
from jaxssp.envs._stacking import numbered
from jaxssp.experiment._grid import Recipe

_MAX_PROBLEM_BYTES, _MAX_AGENT_BYTES = 2**20, 2**16  # A larger one is not copied into each lane.

Varies = Literal["nothing", "agent", "problem"]
"""What differs between the lanes of a tile, beside the seed. "problem" includes the agent."""


@dataclasses.dataclass(frozen=True)
class Backlog:
    """The seeds of one cell that are still to be computed."""

    name: str  # The cell's folder.
    recipe: Recipe
    engine: str
    width: int | None  # The tile width that the cell must keep, or None if any will do.
    seeds: np.ndarray


class Part(NamedTuple):
    """The seeds `start` to `stop` − 1 of one cell, in consecutive lanes from `lane` on."""

    name: str
    start: int
    stop: int
    lane: int

    @property
    def seeds(self) -> range:
        return range(self.start, self.stop)


class Launch(NamedTuple):
    """The plan of one tile. It holds only JSON types, so that process 0 can send it to the rest."""

    engine: str
    width: int
    varies: Varies
    parts: Sequence[Part]

    @classmethod
    def of(cls, fields: Sequence[Any]) -> "Launch":
        engine, width, varies, parts = fields
        return cls(engine, width, varies, [Part(*part) for part in parts])

    def lanes(self, recipes: dict[str, Recipe]) -> Lanes:
        """Build each lane's seed and job. Padding lanes reuse the first problem and agent."""
        seeds, real = np.zeros(self.width, np.uint32), np.zeros(self.width, bool)
        owners, jobs = np.zeros(self.width, int), list[Job]()
        problems: dict[Hashable, envs.Env] = {}
        for part in self.parts:
            own = slice(part.lane, part.lane + len(part.seeds))
            more = recipes[part.name].jobs_for(part.seeds, problems)
            seeds[own], real[own], owners[own] = part.seeds, True, len(jobs) + np.arange(len(more))
            jobs += more
        per_seed = recipes[self.parts[0].name].problem.per_seed
        return Lanes(_by_lane(jobs, owners, self.varies, per_seed), seeds, real)


def _by_lane(jobs: list[Job], owners: np.ndarray, varies: Varies, per_seed: bool) -> Job:
    """Stack `jobs` into one job, in which lane i runs `jobs[owners[i]]`."""

    def spread(stacked: Any) -> Any:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[owners], stacked)

    problems, learners = [job.env for job in jobs], [job.agent for job in jobs]
    if varies == "nothing":
        return jobs[0]
    if varies == "agent":
        return dataclasses.replace(jobs[0], lane_agents=spread(stack(learners)))
    if per_seed:  # The seeds' arrays may differ in size, and these two `stack` functions pad them.
        env, agent = spread((envs.stack(problems), agents.stack(learners)))
        return dataclasses.replace(jobs[0], env=env, agent=agent, reference=env.reference)
    parts = jax.device_get([(numbered(job.env, 0), job.agent, job.reference) for job in jobs])
    env, agent, reference = spread(stack(parts))
    return dataclasses.replace(jobs[0], env=env, agent=agent, reference=reference)


def program_of(recipe: Recipe) -> Hashable:
    """A key that is equal for cells that differ only in numbers, and so share a compilation."""
    job = recipe.job
    leaves, structure = jax.tree.flatten((job.env, job.agent, job.reference, job.points))
    kinds = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
    key: Any = structure, kinds, job.code, recipe.problem.per_seed
    return key


def launches(
    backlogs: list[Backlog], num_seeds: int, width_for: Callable[[Backlog, int, bool], int]
) -> list[Launch]:
    """Lay out the missing seeds of all cells in tiles.

    In a cell that must keep its width, a seed gets the same lane whichever seeds are finished, so
    that an interrupted run rounds exactly as an uninterrupted one.

    Args:
        backlogs: One for every cell, finished or not.
        num_seeds: The seeds of each cell, finished or not.
        width_for: Gives the tile width for a cell, a number of lanes, and whether each lane has its
            own problem.
    """
    found = []
    for group in _groups([each for each in backlogs if each.width or each.seeds.size], num_seeds):
        first, varies = group[0], _varies(group)
        lanes = sum(len(each.seeds) for each in group)
        width = first.width or width_for(first, lanes, varies == "problem")
        tiles: dict[int, list[Part]] = collections.defaultdict(list)
        end = 0
        for number, backlog in enumerate(group):
            for seeds in _stretches(backlog.seeds, width):
                place = number * num_seeds + seeds.start if first.width else end
                end, shift = place + len(seeds), seeds.start - place
                for piece in split(range(place, end), width):
                    tile, lane = divmod(piece.start, width)
                    part = Part(backlog.name, piece.start + shift, piece.stop + shift, lane)
                    tiles[tile].append(part)
        found += [Launch(first.engine, width, varies, parts) for parts in tiles.values()]
    return found


def _stretches(seeds: np.ndarray, width: int) -> list[range]:
    """For each block of `width` seed numbers, the range from its first to its last of `seeds`."""
    blocks = np.split(seeds, np.flatnonzero(np.diff(seeds // width)) + 1)
    return [range(int(block[0]), int(block[-1]) + 1) for block in blocks if block.size]


def _groups(backlogs: list[Backlog], num_seeds: int) -> list[list[Backlog]]:
    """Group the cells that will share tiles.

    Cells with the same program and problem form a group, but a cell stays alone if it fills its own
    tiles or its agent cannot be stacked. Groups of different problems are merged only if they have
    too few lanes to fill the device.
    """
    device = jax.local_devices()[0]

    def program(backlog: Backlog) -> Hashable:
        fills_its_tiles = backlog.width is not None and backlog.width <= num_seeds
        if fills_its_tiles or not _can_differ_by_lane(backlog.recipe.job.agent):
            return backlog.name
        return program_of(backlog.recipe), backlog.engine, backlog.width

    by_problem = collections.defaultdict(list)
    for backlog in backlogs:
        by_problem[program(backlog), id(backlog.recipe.job.env)].append(backlog)
    groups: dict[Hashable, list[Backlog]] = collections.defaultdict(list)
    for (key, problem), group in by_problem.items():
        first, env = group[0], group[0].recipe.job.env
        enough = _sizing.enough_lanes(device, first.width)
        joins = len(group) * num_seeds < enough and _can_differ_by_lane(env)
        groups[key, None if joins else problem] += group
    return list(groups.values())


def _can_differ_by_lane(part: envs.Env | agents.Agent) -> bool:
    """Whether a problem or agent is small and plain enough to be stacked, one for each lane."""
    shapes = shapes_of(part)
    kinds = [leaf.dtype for leaf in jax.tree.leaves(shapes)]
    if any(jax.dtypes.issubdtype(kind, jax.dtypes.prng_key) for kind in kinds):
        return False
    if isinstance(part, envs.Env):
        return is_built_in(part) and num_bytes(shapes) <= _MAX_PROBLEM_BYTES
    # Stacking gives a Python integer a fixed type, which a user's code may not expect.
    has_integers = any(isinstance(leaf, int) for leaf in jax.tree.leaves(part))
    return num_bytes(shapes) <= _MAX_AGENT_BYTES and not (has_integers and has_own_code(part))


def _varies(group: list[Backlog]) -> Varies:
    first = group[0].recipe
    if first.problem.per_seed or any(each.recipe.job.env is not first.job.env for each in group):
        return "problem"
    return "agent" if len(group) > 1 else "nothing"
