"""One seed's run, as a pure function."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._arguments import MAX_INT32, integer, require_key
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._releasing import release_if_crowded
from jaxssp._core._stored import holds_stored
from jaxssp._core._tracing import tracing_as
from jaxssp._core._tree import in_default_float
from jaxssp._exact._solver import Solution
from jaxssp._rollout import _loop, _probing, _record
from jaxssp._rollout._loop import Job, Progress, RunState
from jaxssp._rollout._own_code import with_own_code
from jaxssp._rollout._probing import Probed
from jaxssp._rollout._record import Record
from jaxssp._rollout._result import Result, Settings
from jaxssp.agents import Agent, Frozen
from jaxssp.agents._catalog import require_revision, revision_of
from jaxssp.agents._goals._wrapper import Wrapper
from jaxssp.agents._older import opened
from jaxssp.envs import Env, FiniteEnv, Reference
from jaxssp.envs._base import TableReference
from jaxssp.envs._finite import table_reference
from jaxssp.envs._goals._problem import GoalEnv

T = TypeVar("T")

_MANY_KEYS = "For many seeds, use jaxssp.sweep or jax.vmap."


def run(
    env: Env,
    agent: Agent,
    key: Array,
    num_episodes: int,
    *,
    state: RunState | None = None,
    max_steps: int | Array | None = None,
    record: Record | int | Sequence[int] | None = None,
    reference: Reference | Solution | None = None,
) -> Result:
    """Let `agent` learn `env` for `num_episodes` episodes.

    The function is pure: jit, vmap and scan it over keys, agents and problems, with
    `num_episodes` and `record` static. It never raises on data, so check the result's `status`.

    Args:
        env: The problem.
        agent: The learner.
        key: The seed's key. Draws depend on it and on the seed's own step count alone.
        num_episodes: How many episodes to add.
        state: An earlier result's `state`, to go on from. With the same key, the two runs
            together equal one long run, and the curves and counts carry on.
        max_steps: The most steps of this call; by default 10⁶ + 10⁴ · `num_episodes`.
        record: See `Record`.
        reference: The optimum to measure regret against, in place of the problem's own.

    >>> from jaxssp import agents, envs
    >>> env = envs.lower_bound()
    >>> result = run(env, agents.make("optimal", env), jax.random.key(0), 10, record=2)
    >>> result.episodes.tolist(), result.pseudo_regret.tolist()
    ([5, 10], [0.0, 0.0])
    """
    job, trajectory_steps = make_job(env, agent, num_episodes, max_steps, record, reference)
    require_single(env, agent, "Use jax.vmap to run a stack.")
    job = with_own_code(job)
    require_key("key", key, _MANY_KEYS)
    if not isinstance(state, RunState | None):
        raise TypeError(f"state must be an earlier result's .state, not {type(state).__name__}")
    if holds_stored(state):
        require_revision(getattr(state.agent_state, "revision", None), revision_of(agent))  # type: ignore[union-attr]
        state = opened(state, init(env, agent, key), env.space)
    result = _on_any_mesh(
        functools.partial(_run, trajectory_steps=trajectory_steps), job, key, state
    )
    return dataclasses.replace(result, settings=describe(job))


def init(env: Env, agent: Agent, key: Array) -> RunState:
    """The state from which `run` starts, for the first carry of a `lax.scan` over runs."""
    require_key("key", key, _MANY_KEYS)
    return _on_any_mesh(_loop.first_state, *in_default_float((env, agent)), _loop.streams_of(key))


def _on_any_mesh(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function`. Where seeds are sharded explicitly, XLA chooses the shardings inside it."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arguments))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*arguments)
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=jax.P())
        return automatic(*arguments)


@functools.partial(jax.jit, static_argnames="trajectory_steps")
@usual_promotion
def _run(job: Job, key: Array, state: RunState | None, trajectory_steps: int) -> Result:
    job, streams = in_default_float(job), _loop.streams_of(key)
    with tracing_as(job.code):
        state = _loop.first_state(job.env, job.agent, streams) if state is None else state
        progress = _loop.begin(job, state, trajectory_steps)
        if job.probe is not None:
            return conclude(job, *_probing.advance(job, streams, progress))
        return conclude(job, _loop.advance(job, streams, progress)[0])


def make_job(
    env: Env, agent: Agent, num_episodes: int, max_steps: Any, record: Any, reference: Any
) -> tuple[Job, int]:
    """Check the arguments of a run. Returns the job and the length of its trajectory."""
    if not isinstance(env, Env):
        raise TypeError(f"env must be a problem from jaxssp.envs, not {type(env).__name__}")
    if not isinstance(agent, Agent):
        raise TypeError(f"agent must be an Agent, as from agents.make, not {type(agent).__name__}")
    if isinstance(num_episodes, jax.core.Tracer):
        raise TypeError("num_episodes sets the shape of the result, so it must be static under jit")
    num_episodes = integer("num_episodes", num_episodes)
    points, trajectory_steps = _record.resolve(record, num_episodes)
    if max_steps is None:
        max_steps = min(10**6 + 10**4 * num_episodes, MAX_INT32)
    if not isinstance(max_steps, jax.core.Tracer):
        max_steps = np.int32(integer("max_steps", max_steps))
    if isinstance(reference, Solution):
        if isinstance(env, GoalEnv):
            raise TypeError("with many goals, reference= must be a problem's .reference")
        reference = table_reference(reference)
    tables = isinstance(env, FiniteEnv) and isinstance(reference, TableReference)
    if tables and reference.gaps.shape != env.costs.shape:  # type: ignore[attr-defined]
        raise ValueError(f"the reference has shape {reference.gaps.shape}, but env is {env}")
    release_if_crowded()
    env._warn_if_inexact()
    if isinstance(agent, Frozen) and not env.batch_shape:
        agent._policy.fits(env.space)  # Here it can raise; in the run it is only a status.
    reference = env._reference_as_built if reference is None else reference
    probe = _record.probe_of(record)
    job = Job(env, agent, reference, points, np.int32(len(points)), max_steps, probe)  # type: ignore[arg-type]
    return job, trajectory_steps


def require_single(env: Env, agent: Agent, remedy: str) -> None:
    """Refuse a stack of problems or of built-in agents."""
    if env.batch_shape or agent._is_stack():
        raise ValueError(f"expected one problem and one agent, but got a stack. {remedy}")


def describe(job: Job) -> Settings:
    """The settings that a result records."""
    recorded = job.agent._recorded()
    settings = Settings({"agent": recorded.pop("name")} | recorded)
    if (revision := revision_of(job.agent)) is not None:
        settings["revision"] = revision
    agent, space = job.learner, job.env.space
    if isinstance(agent, Wrapper):
        settings["sharing"], space, agent = agent.sharing, agent.inner_space(space), job.agent
    if (chosen := agent.for_space(space)) is not agent:
        settings["method"] = chosen.settings()["name"]
    settings.update(job.env._sizes(), num_episodes=int(job.points[-1]), max_steps=job.max_steps)
    settings.update(dtype=jnp.result_type(float).name)
    return settings


def conclude(job: Job, progress: Progress, probed: Probed | None = None) -> Result:
    """The result of a run that is no longer running."""
    state = dataclasses.replace(progress.state, status=_loop.final_status(job, progress))
    is_reached = jnp.arange(len(job.points)) < progress.recorded
    cost, regret, pseudo_regret = jnp.where(is_reached, progress.curves.T, jnp.nan)
    measured = job.reference is not None
    return Result(
        episodes=progress.first_episode + job.points,
        cost=cost,
        regret=regret if measured else None,
        pseudo_regret=pseudo_regret if measured else None,
        status=state.status,
        steps=state.steps,
        plans=state.plans,
        diagnostics=job.learner.diagnostics(state.agent_state),
        trajectory=progress.trajectory,
        state=state,
        step_counts=progress.step_counts,
        probes=None if probed is None else _probing.concluded(probed),
    )
