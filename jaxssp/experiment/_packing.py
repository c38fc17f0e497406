"""Laying an experiment's seeds into tiles. Cells that differ only in numbers share them."""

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
from jaxssp.experiment._grid import Recipe

_MAX_PROBLEM_BYTES, _MAX_AGENT_BYTES = 2**20, 2**16  # A larger one is not copied into each lane.

Varies = Literal["nothing", "agent", "problem"]
"""What differs between the lanes of a tile, beside the seed. With the problem, the agent may."""


@dataclasses.dataclass(frozen=True)
class Backlog:
    """The seeds that one cell lacks."""

    name: str  # Its folder.
    recipe: Recipe
    engine: str
    width: int | None  # None if its tiles may have any.
    seeds: np.ndarray


class Part(NamedTuple):
    """The seeds `start` to `stop` − 1 of one cell, side by side from `lane` on."""

    name: str
    start: int
    stop: int
    lane: int

    @property
    def seeds(self) -> range:
        return range(self.start, self.stop)


class Launch(NamedTuple):
    """One tile. It is made of JSON's types, so that one process can plan for all."""

    engine: str
    width: int
    varies: Varies
    parts: Sequence[Part]

    @classmethod
    def of(cls, fields: Sequence[Any]) -> "Launch":
        engine, width, varies, parts = fields
        return cls(engine, width, varies, [Part(*part) for part in parts])

    def lanes(self, recipes: dict[str, Recipe]) -> Lanes:
        """Padding takes the first part's problem and agent, so nothing is built for it."""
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
    """The job in which lane i runs `jobs[owners[i]]`."""

    def spread(stacked: Any) -> Any:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[owners], stacked)

    problems, learners = [job.env for job in jobs], [job.agent for job in jobs]
    if varies == "nothing":
        return jobs[0]
    if varies == "agent":
        return dataclasses.replace(jobs[0], lane_agents=spread(stack(learners)))
    if per_seed:  # Seed 0's alone are known to have equal arrays, and these two widen the rest.
        env, agent = spread((envs.stack(problems), agents.stack(learners)))
        return dataclasses.replace(jobs[0], env=env, agent=agent, reference=env.reference)
    parts = jax.device_get([(job.env, job.agent, job.reference) for job in jobs])
    env, agent, reference = spread(stack(parts))
    return dataclasses.replace(jobs[0], env=env, agent=agent, reference=reference)


def program_of(recipe: Recipe) -> Hashable:
    """Equal for cells that differ only in numbers."""
    job = recipe.job
    leaves, structure = jax.tree.flatten((job.env, job.agent, job.reference, job.points))
    kinds = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
    key: Any = structure, kinds, job.code, recipe.problem.per_seed
    return key


def launches(
    backlogs: list[Backlog], num_seeds: int, width_for: Callable[[Backlog, int, bool], int]
) -> list[Launch]:
    """The tiles that compute what the cells lack.

    Where a cell keeps its width, the layout ignores what is finished, so that a run that was
    stopped rounds as one that was not.

    Args:
        backlogs: Of every cell.
        num_seeds: Of each.
        width_for: The best width for a cell's program, so many lanes, and a problem in each or not.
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
    """From the first to the last of `seeds`, in each block of `width`."""
    blocks = np.split(seeds, np.flatnonzero(np.diff(seeds // width)) + 1)
    return [range(int(block[0]), int(block[-1]) + 1) for block in blocks if block.size]


def _groups(backlogs: list[Backlog], num_seeds: int) -> list[list[Backlog]]:
    """Cells of one problem join, and then problems that have too few lanes on their own."""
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
        enough = _sizing.enough_lanes(first.engine, device, first.width)
        joins = len(group) * num_seeds < enough and _can_differ_by_lane(env)
        groups[key, None if joins else problem] += group
    return list(groups.values())


def _can_differ_by_lane(part: envs.Env | agents.Agent) -> bool:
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
