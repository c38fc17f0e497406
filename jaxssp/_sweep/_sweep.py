"""Many seeds of one run."""

import dataclasses
import functools
import warnings
from collections.abc import Generator, Sequence
from typing import Any, Literal

import jax
import numpy as np

from jaxssp._core._arguments import integer, positive, require_concrete, root_seed
from jaxssp._rollout._own_code import with_own_code
from jaxssp._rollout._record import Record
from jaxssp._rollout._result import Result
from jaxssp._rollout._run import describe, make_job, require_single
from jaxssp._sweep import _fingerprints, _resuming, _sizing, _tiles
from jaxssp._sweep._lanes import Lanes, split
from jaxssp._sweep._pool import execute
from jaxssp.agents import Agent
from jaxssp.agents._advice import warn_of_misfit
from jaxssp.envs import Env


def sweep(
    env: Env,
    agent: Agent,
    num_seeds: int,
    num_episodes: int,
    *,
    seed: int | None = None,
    max_steps: int | None = None,
    record: Record | int | Sequence[int] | None = None,
    tile_width: int | None = None,
    max_memory: float | None = None,
    keep_state: bool | None = None,
    progress: bool = True,
    engine: Literal["auto", "fused", "jax"] = "auto",
    resume: Result | None = None,
    assume_unchanged: bool = False,
) -> Result:
    """`run` over many seeds, on all cores and local devices. It warns if a seed stalls or fails.

    Seed i uses the key `fold_in(key(seed), i)`. On a CPU and at one tile width, its result has the
    same bits however many seeds or devices there are. Cores matter only in the few cases that the
    manual's page on engines lists. On the fused engine, with a finite problem without cost noise,
    the bits are the same at any width and on a GPU too.

    Args:
        env: The problem.
        agent: The learner.
        num_seeds: How many seeds.
        num_episodes: Episodes for each seed.
        seed: The root of all keys; 0 by default.
        max_steps: As for `run`.
        record: See `Record`.
        tile_width: Seeds that are computed together. By default it suits the problem's size and
            the number of seeds.
        max_memory: Bytes that the work may use on a device; by default 80% of its memory.
        keep_state: Also return each seed's final state, which can be large. It is kept by
            default only with `resume`.
        progress: Show a bar on standard error, once a second has passed.
        engine: "fused" is a C++ kernel for `lsvi-adaptive`, `lsvi-ucb`, `lsvi-ucb-gap` and
            `horizon-free`, compiled at first use. "jax" is `run` under vmap. "auto" takes the
            kernel wherever it applies and is the faster. They make the same draws, and differ only
            in rounding.
        resume: A result with its state, to continue up to these totals of seeds, episodes and
            steps. Its seed, engine, tile width and recorded points are kept. The problem and the
            agent must be the same.
        assume_unchanged: Resume although your functions cannot be compared with the result's, as
            after an upgrade of JAX or where they call the host. You vouch that they are the same.

    Returns:
        A `Result` of NumPy arrays, with seeds on the first axis.

    >>> from jaxssp import agents, envs
    >>> env = envs.lower_bound()
    >>> sweep(env, agents.make("uniform", env), 3, 10, record=2, progress=False).regret.shape
    (3, 2)
    """
    require_concrete("jaxssp.sweep", (env, agent), remedy="Under a transformation, use jaxssp.run.")
    num_seeds = integer("num_seeds", num_seeds)
    seed = None if seed is None else root_seed(seed)
    job, trajectory_steps = make_job(env, agent, num_episodes, max_steps, record, None)
    require_single(env, agent, "Sweep them one at a time, or use jax.vmap over jaxssp.run.")
    agent.require_suited(env)
    warn_of_misfit(agent, env)
    keep_state = resume is not None if keep_state is None else keep_state
    identity: dict[str, Any] = {}
    if keep_state or resume is not None:
        identity = _fingerprints.hashes(job, _fingerprints.of_problem(job))
    if resume is not None:
        chosen = {"seed": seed, "engine": None if engine == "auto" else engine}
        chosen = {name: value for name, value in chosen.items() if value is not None}
        _resuming.check(resume, describe(job) | identity | chosen, job, assume_unchanged)
        points = _resuming.joined(resume.episodes, job.points)
        job = _resuming.going_on(job, points, resume.settings.get("max_horizon"))
        seed, engine = resume.settings["seed"], resume.settings["engine"]
        tile_width = tile_width or resume.settings["tile_width"]
        trajectory_steps = 0 if resume.trajectory is None else resume.trajectory.valid.shape[1]
    job, seed = with_own_code(job), seed or 0
    devices = jax.local_devices()
    sizing = _sizing.size(
        job,
        trajectory_steps,
        num_seeds,
        devices,
        engine=engine,
        tile_width=tile_width,
        max_memory=None if max_memory is None else positive("max_memory", max_memory),
        keep_state=keep_state,
    )
    parts: dict[range, Result] = {}

    def task(seeds: range, device: Any) -> Generator[int, None, None]:
        tile = sizing.tile(Lanes.in_place(job, seeds, sizing.width), seed, device)
        if resume is not None and seeds.start < len(resume.status):
            begun = np.arange(seeds.start, min(seeds.stop, len(resume.status)))
            tile.restore(resume.take(begun), begun % sizing.width)
        yield from tile.chunks()
        parts[seeds] = tile.result(keep_state)

    tiles = split(range(num_seeds), sizing.width)
    tasks = [functools.partial(task, seeds) for seeds in tiles]
    execute(tasks, devices, sizing.workers, num_seeds * num_episodes, progress=progress)

    settings = describe(job)
    settings.update(sizing.settings(seed, devices[0]), num_seeds=num_seeds)
    settings.update(identity)
    result = dataclasses.replace(_tiles.join([parts[seeds] for seeds in tiles]), settings=settings)
    if failures := result.failures():
        warnings.warn(failures, RuntimeWarning, stacklevel=2)
    return result
