"""The one loop that steps a problem. It owns the keys, the episodes, regret and status.

Under vmap a conditional runs both branches, so the loop is nested: the outer level plans, and the
inner one steps until nearly every seed wants a new plan. A seed that waits is left exactly as it
is. Its run is therefore the same whatever runs beside it, and wherever the loop is paused.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Hashable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxssp._core._arguments import MAX_INT32
from jaxssp._core._loops import count_lanes, once, varying, while_any_lane
from jaxssp._core._numerics import Sum
from jaxssp._core._philox import as_run_key, philox_key
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._status import Status, first_failure
from jaxssp._core._tracing import keyed_by_code, tracing_as
from jaxssp._core._tree import in_default_float, pytree, select
from jaxssp.agents._base import Agent, Memory, Transition, learner_in
from jaxssp.envs._base import Env, Reference
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._spaces import Space, State

_STRAGGLER_SHARE = 6


class Stream(enum.IntEnum):
    """A seed has one key for each stream, and draw n of a stream uses `fold_in(that key, n)`."""

    STEP = 0  # n counts steps.
    RESET = 1  # n counts episodes.
    ACT = 2  # n counts steps.
    PLAN = 3  # n counts plans.


@pytree
class RunState:
    """All that a run needs in order to go on."""

    env_state: State
    agent_state: Memory
    wants_plan: Array  # [] bool
    episodes: Array  # [] int32
    steps: Array  # [] int32
    plans: Array  # [] int32
    totals: Sum  # [3] Cost, regret and pseudo-regret.
    status: Array  # [] int32


@keyed_by_code
@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """The part of a run that does not change."""

    env: Env
    agent: Agent
    reference: Reference | None
    points: Array  # [points] int32: episodes of this run after which to record.
    num_points: Array  # [] int32: those in use. A tile pads them, so a new K compiles nothing.
    max_steps: Array  # [] int32: of this run.
    probe: Partial | None = None  # This loop never calls it: see `_probing`.
    lane_agents: Agent | None = None  # In a tile, a stack to use in place of `agent`.
    code: Hashable | None = None  # The key of users' own classes and probe: see `_own_code`.

    @property
    def learner(self) -> Agent:
        """The agent whose methods a run calls: see `learner_in`."""
        return learner_in(self.env.space, self.agent)


@pytree
class Progress:
    """A run under way: its state, and what it has recorded."""

    state: RunState
    first_episode: Array  # [] int32: the counts when this run began.
    first_step: Array  # [] int32
    recorded: Array  # [] int32: points filled.
    curves: Array  # [points, 3] The totals; 0 until reached.
    step_counts: Array  # [points] int32: −1 until reached.
    trajectory: Transition | None  # [steps]


@pytree
class _Loop:
    progress: Progress
    plans: Array  # [] int32: passes of the planning loop, which all lanes share.
    steps: Array  # [] int32: passes of the stepping loop.

    @property
    def passes(self) -> Array:
        return jnp.stack([self.plans, self.steps])


@usual_promotion
def over_lanes(function: Callable[..., Any], job: Job, *lanes: Any, out_axes: Any = 0) -> Any:
    """Map `function(job, ...)` over the lanes of a tile, each with its own job."""

    def one(own: dict[str, Any], *lane: Any) -> Any:
        return function(dataclasses.replace(job, lane_agents=None, **own), *lane)

    own = {"env": job.env, "agent": job.agent, "reference": job.reference}
    axes: dict[str, int | None] = dict.fromkeys(own, 0 if job.env.batch_shape else None)
    if job.lane_agents is not None:
        own["agent"], axes["agent"] = job.lane_agents, 0
    with tracing_as(job.code):
        return jax.vmap(one, (axes, *[0] * len(lanes)), out_axes)(in_default_float(own), *lanes)


def streams_of(key: Array) -> Array:
    """[streams, 2] uint32: the words of the Philox key of each `Stream`, from a seed's key."""

    def words(stream: Array) -> Array:
        return jax.random.bits(jax.random.fold_in(key, stream), (2,), jnp.uint32)

    # Some generators give other bits under vmap, and the default one compiles quicker with it.
    if jax.random.key_impl(key) == "threefry2x32":
        return jax.vmap(words)(jnp.arange(len(Stream)))
    return jnp.stack([words(jnp.int32(stream)) for stream in Stream])


def stream_key(streams: Array, stream: Stream, count: Array) -> Array:
    return jax.random.fold_in(philox_key(streams[int(stream)]), count)


def first_memory(agent: Agent, space: Space) -> Memory:
    """`agent.init(space)`, as arrays of the dtypes that the memory keeps through a run."""
    memory = learner_in(space, agent).init(space)
    memory = jax.tree.map(lambda x: jnp.asarray(x, jax.typeof(x).dtype), memory)
    return jax.tree.map(as_run_key, memory)


def first_state(env: Env, agent: Agent, streams: Array) -> RunState:
    """The state before the first step."""
    zero = jnp.int32(0)
    env_state = env.reset(stream_key(streams, Stream.RESET, zero))
    memory = first_memory(agent, env.space)
    return RunState(env_state, memory, jnp.bool_(True), zero, zero, zero, Sum.zeros(3), zero)


def reopen(agent: Agent, state: RunState) -> RunState:
    """Ask the agent afresh, unless the run failed for good. That lifts a step limit, and a full
    buffer that has grown since."""
    codes = Status.COMPLETE, Status.STEP_LIMIT, Status.BUFFER_FULL
    paused = jnp.isin(state.status, jnp.array([int(code) for code in codes]))
    status = jnp.where(paused, first_failure(agent.status(state.agent_state)), state.status)
    return dataclasses.replace(state, status=status)


def begin(job: Job, state: RunState, trajectory_steps: int) -> Progress:
    """The `Progress` of a run that starts at `state`, with nothing recorded yet."""
    state = reopen(job.learner, state)
    trajectory = None
    if trajectory_steps:
        here, no = state.env_state, jnp.bool_(False)
        blank = Transition(here, jnp.int32(0), jnp.zeros(()), here, no, here, no)
        trajectory = jax.tree.map(
            lambda x: jnp.zeros_like(x, shape=(trajectory_steps, *jnp.shape(x))), blank
        )
    curves = jnp.zeros((len(job.points), 3))
    counts = jnp.full(len(job.points), -1, jnp.int32)
    return Progress(state, state.episodes, state.steps, jnp.int32(0), curves, counts, trajectory)


def is_running(job: Job, progress: Progress) -> Array:
    """Whether the run has neither ended, failed nor used up its steps."""
    state = progress.state
    has_steps = (state.steps - progress.first_step < job.max_steps) & (state.steps < MAX_INT32)
    return (state.status == 0) & (progress.recorded < job.num_points) & has_steps


def final_status(job: Job, progress: Progress) -> Array:
    """The status of a run that is no longer running."""
    unfinished = progress.recorded < job.num_points
    # A buffer that the very last step filled stopped nothing.
    harmless = ~unfinished & (progress.state.status == Status.BUFFER_FULL.value)
    status = jnp.where(harmless, 0, progress.state.status)
    return first_failure(status, Status.STEP_LIMIT.when(unfinished))


def advance(
    job: Job, streams: Array, progress: Progress, budget: Array | None = None
) -> tuple[Progress, Array]:
    """Run to the end, or until `budget` is spent.

    Args:
        job: What to run.
        streams: This seed's, from `streams_of`.
        progress: Where to start.
        budget: [2] int32: the most passes of the planning loop and of the stepping loop.

    Returns:
        The new progress, and the passes made of each loop.
    """

    def is_stepping(progress: Progress) -> Array:
        return is_running(job, progress) & ~progress.state.wants_plan

    def step(loop: _Loop) -> _Loop:
        progress = _step(job, streams, loop.progress, is_stepping(loop.progress))
        return _Loop(progress, loop.plans, loop.steps + 1)

    def plan(loop: _Loop) -> _Loop:
        running, state = is_running(job, loop.progress), loop.progress.state
        state = _plan(job, streams, state, running & state.wants_plan)
        return _Loop(dataclasses.replace(loop.progress, state=state), loop.plans + 1, loop.steps)

    def epoch(start: _Loop) -> _Loop:
        # The last few seeds would keep all the others waiting; they go on after the plan.
        stragglers = count_lanes(is_running(job, start.progress)) // _STRAGGLER_SHARE

        def most_can_step(loop: _Loop) -> Array:
            return count_lanes(is_stepping(loop.progress)) > stragglers

        def keeps_stepping(loop: _Loop) -> Array:
            return most_can_step(loop) & (budget is None or loop.steps < budget[1])

        def must_plan(loop: _Loop) -> Array:
            return ~most_can_step(loop) & (loop.plans == start.plans)

        # A run that was paused while it stepped makes no plan first. Unlike a conditional, a loop
        # of one pass or none does not copy the state.
        return lax.while_loop(keeps_stepping, step, lax.while_loop(must_plan, plan, start))

    def goes_on(loop: _Loop) -> Array:
        has_budget = budget is None or (loop.passes < budget).all()
        return is_running(job, loop.progress) & has_budget

    first = varying(_Loop(progress, jnp.int32(0), jnp.int32(0)), job, streams)
    last = while_any_lane(goes_on, epoch, first)
    return last.progress, last.passes


def _plan(job: Job, streams: Array, state: RunState, active: Array) -> RunState:
    key = stream_key(streams, Stream.PLAN, state.plans)
    memory = job.learner.plan(job.env.space, state.agent_state, key, state.env_state)
    planned = dataclasses.replace(
        state,
        agent_state=memory,
        wants_plan=jnp.bool_(False),
        plans=state.plans + 1,
        status=first_failure(job.learner.status(memory)),
    )
    return select(active, planned, state)


def written(table: Array, row: Array, index: Array, condition: Array) -> Array:
    """`table`, with `row` at `index` if `condition` holds and the table is that long."""
    return table.at[jnp.where(condition, index, len(table))].set(row, mode="drop")


def _step(job: Job, streams: Array, progress: Progress, active: Array) -> Progress:
    env, agent, state = job.env, job.learner, progress.state
    here = state.env_state
    key = functools.partial(stream_key, streams)

    action = agent.act(env.space, state.agent_state, key(Stream.ACT, state.steps), here)
    chex.assert_rank(action, 0)
    chex.assert_type(action, int)
    action = once(jnp.asarray(action, jnp.int32))
    outcome = env.step(key(Stream.STEP, state.steps), here, action)
    # A finite problem only looks numbers up, so nothing of it can round in two ways.
    there, cost, at_goal = outcome if isinstance(env, FiniteEnv) else once(outcome)
    cost = jnp.asarray(cost, float)
    gap = due = jnp.zeros(())
    if job.reference is not None:
        gap = job.reference.gap(env.space, here, action)
        due = job.reference._due(env.space, here, there, at_goal)

    exists = (action >= 0) & (action < env.num_actions) & env.action_mask(here)[action]
    failure = first_failure(
        Status.INVALID_ACTION.when(~exists),
        Status.NOT_FINITE.when(~jnp.isfinite(cost) | jnp.isnan(gap)),
        Status.DEAD_END.when(jnp.isinf(gap)),
    )
    valid = active & (failure == 0)
    ended = valid & at_goal
    episodes = state.episodes + jnp.int32(ended)
    upcoming = env._reset_if(at_goal, key(Stream.RESET, episodes), there)
    step = Transition(here, action, cost, there, at_goal, upcoming, valid)
    memory, wants_plan = agent.observe(env.space, state.agent_state, step)
    if not agent.skips_padding:
        memory = select(valid, memory, state.agent_state)

    # Regret has its own sum: cost less K·V* would cancel to a few digits in float32.
    terms = jnp.stack([cost, cost - due, gap])
    totals = state.totals.add(terms, valid)
    after = RunState(
        env_state=select(valid, upcoming, here),
        agent_state=memory,
        wants_plan=jnp.where(valid, wants_plan, state.wants_plan),
        episodes=episodes,
        steps=state.steps + jnp.int32(valid),
        plans=state.plans,
        totals=totals,
        status=jnp.where(active, first_failure(failure, agent.status(memory)), state.status),
    )

    is_point = ended & (episodes - progress.first_episode == job.points[progress.recorded])
    trajectory = progress.trajectory
    if trajectory is not None:
        index = state.steps - progress.first_step
        trajectory = jax.tree.map(lambda t, x: written(t, x, index, valid), trajectory, step)
    return dataclasses.replace(
        progress,
        state=after,
        recorded=progress.recorded + jnp.int32(is_point),
        curves=written(progress.curves, totals.value, progress.recorded, is_point),
        step_counts=written(progress.step_counts, after.steps, progress.recorded, is_point),
        trajectory=trajectory,
    )
