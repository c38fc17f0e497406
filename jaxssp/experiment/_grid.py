"""Expanding an experiment's entries into cells, and building each cell's job."""

import contextlib
import dataclasses
import difflib
import functools
import itertools
import json
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxssp import agents, envs
from jaxssp._core import _arguments
from jaxssp._core._archive import COMPRESSIONS
from jaxssp._core._identity import identify
from jaxssp._rollout._loop import Job
from jaxssp._rollout._own_code import with_own_code
from jaxssp._rollout._run import describe, make_job, require_single
from jaxssp._sweep import _fingerprints
from jaxssp._sweep._resuming import PROGRAMS, difference, if_unchanged, is_table
from jaxssp.envs._catalog import given_options, options_of, split_sizes
from jaxssp.envs._features._named import KINDS, default_sizes
from jaxssp.experiment import _older
from jaxssp.experiment._cell import Cell
from jaxssp.experiment._manifest import CellRecord

MAX_CELLS = 10_000
_PROBLEM_KEYS = 2**31 + 1  # Folded into the root key; no seed has this number.


@dataclasses.dataclass(frozen=True)
class Choice:
    """One problem or agent, with one value for each option."""

    source: Any  # A name, a path, an Env, or a function that builds an agent.
    label: str
    options: dict[str, Any]
    per_seed: bool
    own_features: Any = None  # A function or an array; `options["features"]` is its label.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to compute one cell."""

    cell: Cell
    problem: Choice
    agent: Choice
    seed: int
    job: Job  # With a problem for each seed, this is seed 0's.
    hashes: dict[str, str] = dataclasses.field(default_factory=dict)  # From `identified`.

    @functools.cached_property
    def record(self) -> CellRecord:
        """The settings to store with this cell, as JSON values. Engine and width come later."""
        found: dict[str, Any] = describe(self.job)
        if self.problem.per_seed:  # The agent's constants differ from seed to seed.
            found.pop("max_horizon", None)
            shared = {
                "agent",
                "revision",
                "num_episodes",
                "max_steps",
                "dtype",
                *self.job.env._sizes(),
            }
            found = {k if k in shared else f"seed_0_{k}": v for k, v in found.items()}
            for name, value in self.agent.options.items():
                if name != "max_horizon":
                    found[f"agent_{name}" if name in shared else name] = value
        found.update(self.hashes, env=self.cell.problem, per_seed=self.problem.per_seed)
        found.update({f"env_{name}": value for name, value in self.problem.options.items()})
        found.update(seed=self.seed)
        settings = json.loads(json.dumps(found, default=lambda value: value.tolist()))
        return CellRecord(str(self.cell), self.cell._name, settings)

    def compared_with(self, record: CellRecord) -> tuple[dict[str, Any], str | None]:
        """Apply `if_unchanged` to a stored cell: return its settings, and any doubt about them."""
        stored, problem = record.settings, self.problem
        is_named = not isinstance(problem.source, envs.Env) and problem.own_features is None
        is_same = is_named and bool(stored.get("problem_words"))
        if "hash_problem" not in stored:
            is_same = is_named or is_table(self.job.env)
        is_same &= record.label == self.cell._name
        return if_unchanged(stored, self.record.settings, is_same)

    def has_hashes(self, settings: dict[str, Any]) -> bool:
        """Whether `settings` has the same hashes of problem, agent and probe as this cell."""
        return all(settings.get(name) == self.hashes.get(name) for name in PROGRAMS)

    def has_problems_of(self, record: CellRecord) -> bool:
        """Whether the stored cell's agents match this run's for every seed, and not just seed 0.

        With `per_seed`, only seed 0's settings are stored, and another seed's may depend on the
        number of episodes. So a cell of another length is accepted only if seed 0's agent stays the
        same for a very different number of episodes.
        """
        if not self.problem.per_seed:
            return True
        episodes = int(self.job.points[-1])
        if record.settings["num_episodes"] == episodes:
            return True
        try:
            other = _agent(self.agent, self.job.env, 16 * episodes if episodes < 2**20 else 1)
        except ValueError:
            return False
        return difference(other._recorded(), self.job.agent._recorded()) is None

    def is_revision_of(self, record: CellRecord) -> bool:
        """Whether `record` is this cell as an older revision of a built-in agent computed it."""
        own, stored = self.record.settings, record.settings
        if callable(self.agent.source) or stored.get("revision", math.inf) >= own["revision"]:
            return False
        names = ["agent", "dtype", "seed", "per_seed"]
        if not _older.has_source(stored, self.problem.source):
            names.append("hash_problem_data")
        stored, doubt = self.compared_with(record)
        return all(stored.get(n) == own[n] for n in names) and self.has_hashes(stored) and not doubt

    def jobs_for(self, seeds: range, problems: dict[Hashable, envs.Env]) -> list[Job]:
        """Return a job for each seed with `per_seed`, or else the one job that all seeds share.

        `problems` caches the seeds' problems, so that cells with the same problem build each once.
        """
        if not self.problem.per_seed:
            return [self.job]
        jobs = []
        for index in seeds:
            if (key := (id(self.problem), index)) not in problems:
                problems[key] = _problem(self.problem, self.seed, index)
            agent = _agent(self.agent, problems[key], int(self.job.points[-1]))
            jobs.append(dataclasses.replace(self.job, env=problems[key], agent=agent))
        return jobs


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Raise a ValueError or TypeError again as a ValueError whose message starts with `place`."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{place}: {error}") from error


def choices(kind: str, entries: Sequence[Any]) -> list[Choice]:
    """Expand entries into one `Choice` for each combination of their listed option values."""
    if isinstance(entries, str | Mapping) or not isinstance(entries, Sequence) or not entries:
        raise ValueError(
            f"{kind} must be a list of at least one entry; in a file, write [[{kind}]]"
        )
    found: list[Choice] = []
    for number, entry in enumerate(entries, start=1):
        with blaming(f"{kind} entry {number}"):
            options = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
            own = ["name", "label", "per_seed"] if kind == "problems" else ["name", "label"]
            for key in options.keys() - own:
                if difflib.get_close_matches(key, own, cutoff=0.75):
                    _arguments.choice("key", key, own)
            if "name" not in options:
                raise ValueError("it has no 'name'")
            source = options.pop("name")
            default = _stem(Path(source)) if isinstance(source, str | Path) else None
            label, per_seed = options.pop("label", default), False
            if kind == "problems":
                per_seed = options.pop("per_seed", False)
            if not isinstance(label, str) or not isinstance(per_seed, bool):
                raise ValueError("name and label must be text, and per_seed true or false")
            labelled = _own_features(options) if kind == "problems" else {}
            grids = {name: _values(name, value) for name, value in options.items()}
            if np.prod([len(grid) for grid in grids.values()], dtype=float) > MAX_CELLS:
                raise ValueError(f"its grid has more than {MAX_CELLS:,} cells")
            for values in itertools.product(*grids.values()):
                chosen = dict(zip(grids, values, strict=True))
                features = labelled.get(chosen["features"]) if labelled else None
                found.append(Choice(source, label, chosen, per_seed, features))
    return found


def _own_features(options: dict[str, Any]) -> dict[str, Any]:
    """Return the user's own feature functions or arrays by label, and put the labels in `options`.

    Features that are given by name, as text or as a dictionary with `name`, return {}.
    """
    given = options.get("features")
    if isinstance(given, Mapping) and "name" in given:
        sizes = {f"feature_{size}": value for size, value in given.items() if size != "name"}
        options.update(sizes, features=given["name"])
        return {}
    if not isinstance(given, Mapping):
        listed = list(given) if isinstance(given, list | tuple) else [given]
        if all(each is None or isinstance(each, str) for each in listed):
            return {}
        given = {
            each if isinstance(each, str) else f"own {number}": each
            for number, each in enumerate(listed, start=1)
        }
    options["features"] = list(given)
    return {label: "one-hot" if each is None else each for label, each in given.items()}


def _stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() in COMPRESSIONS else path.stem


def _values(name: str, value: Any) -> list[Any]:
    listed = isinstance(value, list | tuple | range) or np.ndim(value) > 0
    values = [v.item() if hasattr(v, "item") else v for v in (value if listed else [value])]
    if not values:
        raise ValueError(f"the grid of {name} is empty")
    return values


def _problem(choice: Choice, seed: int, index: int) -> envs.Env:
    options = dict(choice.options)
    if choice.own_features is not None:
        options["features"] = choice.own_features
    if isinstance(choice.source, envs.Env):
        env = choice.source
        if "features" in options:
            env = envs.with_features(env, options.pop("features"), **split_sizes(options, {}))
        if options or choice.per_seed:
            raise ValueError("a problem that is already built takes no options but its features")
        return env
    if choice.per_seed:
        if "key" in options:
            raise ValueError("per_seed draws the key, so leave key out")
        root = jax.random.fold_in(jax.random.key(seed), np.uint32(_PROBLEM_KEYS))
        options["key"] = jax.random.fold_in(root, index)
    return envs.make(str(choice.source), **options)


def _sizes(choice: Choice, env: envs.Env) -> dict[str, Any]:
    """The default sizes of named features and their dimension d, to show in a cell's title."""
    name = choice.options.get("features")
    if choice.own_features is not None or name not in KINDS or env.box is None:
        return {}
    given = dict(choice.options)
    own = {} if isinstance(choice.source, envs.Env) else options_of(str(choice.source))
    left_out = default_sizes(name, env.box).items()
    sizes = split_sizes(given, own)
    return {size: value for size, value in left_out if size not in sizes} | {"d": env.dim}


def _agent(choice: Choice, env: envs.Env, episodes: int) -> agents.Agent:
    if callable(choice.source):
        return choice.source(env, episodes, **choice.options)
    return agents.make(choice.source, env, **{"num_episodes": episodes, **choice.options})


def recipes(
    problems: list[Choice], learners: list[Choice], seed: int, episodes: int, **run: Any
) -> list[Recipe]:
    """Build and check every cell. `run` holds `max_steps` and `record`."""
    if len(problems) * len(learners) > MAX_CELLS:
        raise ValueError(f"the experiment has more than {MAX_CELLS:,} cells")
    found: dict[str, Recipe] = {}
    for problem in problems:
        suffix = " (per_seed)" if problem.per_seed else ""
        with blaming(f"problem {problem.label!r}{suffix}"):
            env = _problem(problem, seed, 0)
        built = []
        for learner in learners:
            with blaming(f"agent {learner.label!r} on {problem.label!r}"):
                built.append(_agent(learner, env, episodes))
        for learner, agent in zip(learners, _one_capacity(learners, built), strict=True):
            job, trajectory_steps = make_job(env, agent, episodes, reference=None, **run)
            if job.probe is not None:
                with blaming(f"the probe of {learner.label!r} on {problem.label!r}"):
                    job = with_own_code(job)
            require_single(env, agent, "List them one by one.")
            if trajectory_steps:
                raise ValueError("an experiment records no trajectories; use jaxssp.sweep")
            cell = Cell(
                problem.label, problem.options, learner.label, learner.options, _sizes(problem, env)
            )
            if cell._name in found:
                raise ValueError(f"{cell} appears twice: remove one, or give it another label")
            found[cell._name] = Recipe(cell, problem, learner, seed, job)
    return list(found.values())


def identified(recipes: list[Recipe]) -> list[Recipe]:
    """Return the recipes with `hashes` filled in, from what their functions compute now."""
    jobs = {id(recipe.job.env): recipe.job for recipe in recipes}
    problems = {place: _fingerprints.of_problem(job) for place, job in jobs.items()}
    found = []
    for recipe in recipes:
        job, problem = recipe.job, recipe.problem
        arrays, identity = problems[id(job.env)]
        if problem.per_seed:  # The other seeds' problems and agents are built as they run.
            job = dataclasses.replace(job, agent=_agent(recipe.agent, job.env, int(job.points[-1])))
            builder = recipe.agent.source if callable(recipe.agent.source) else None
            options = given_options(problem.source, problem.options)
            identity = identify(identity, problem.source, options, builder)
        hashes = _fingerprints.hashes(job, (arrays, identity))
        found.append(dataclasses.replace(recipe, job=job, hashes=hashes))
    return found


def _one_capacity(learners: list[Choice], built: list[agents.Agent]) -> list[agents.Agent]:
    """Give the agents of one label their largest `max_horizon`, so that they compile once."""
    capacities = [agent.settings().get("max_horizon") for agent in built]
    largest: dict[str, int] = {}
    for learner, capacity in zip(learners, capacities, strict=True):
        largest[learner.label] = max(largest.get(learner.label, 0), capacity or 0)
    return [
        agent.replace(max_horizon=largest[learner.label]) if capacity else agent
        for learner, agent, capacity in zip(learners, built, capacities, strict=True)
    ]
