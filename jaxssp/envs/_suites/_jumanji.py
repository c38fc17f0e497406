"""Reading Jumanji's environments. Jumanji itself is not imported."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._promotion import usual_promotion
from jaxssp.envs._base import Env
from jaxssp.envs._features._base import as_one_vector
from jaxssp.envs._suites import _problem
from jaxssp.envs._suites._problem import Cost, Goal, OnFailure, OnTimeOut, Outcome, Simulator

_MAX_ACTIONS = 1024


class _Task(NamedTuple):
    """What is known of one of Jumanji's classes."""

    goal: str
    cost: Cost = 1.0
    has_dead_ends: bool = False
    is_rewarded: bool = False  # Only an end with a reward is the goal. Otherwise every end is.


_TASKS = {
    "Maze": _Task("the target", is_rewarded=True),
    "SlidingTilePuzzle": _Task("the solved puzzle"),
    "RubiksCube": _Task("the solved cube"),
    "Sokoban": _Task("every box on a target", has_dead_ends=True),
    "TSP": _Task("a whole tour", jnp.negative),
    "CVRP": _Task("every delivery made", jnp.negative),
    "GraphColoring": _Task("every node coloured", jnp.negative),
}


@usual_promotion
def from_jumanji(
    env: Any,
    *,
    features: Callable[[Any], Any] | str | None = None,
    cost: Cost | None = None,
    goal: Goal | Literal["end"] | None = None,
    on_failure: OnFailure = "restart",
    failure_cost: float = 0.0,
    on_time_out: OnTimeOut | None = None,
) -> Env:
    """Read a Jumanji environment for one agent, as in `from_jumanji(jumanji.make("Maze-v0"))`.

    The goal is known for Maze, SlidingTilePuzzle, RubiksCube and Sokoban, where a step costs 1, and
    for TSP, CVRP and GraphColoring, where it costs minus its reward. The observation's mask of
    actions is kept. An action with several parts is numbered as by `np.ravel_multi_index`. A state
    is a dictionary of `observation`, `inner` (Jumanji's state) and `ended`.

    Args:
        env: The environment, with at most 1,024 actions.
        features: `features(observation)`. By default the observation itself, for `lsvi-neural`,
            but without its `step_count` if the time limit is lifted.
        cost: One cost for every step, or `cost(reward)`. With a `goal` of your own it is 1.
        goal: `goal(observation, reward)`; any other end is then a failure. Or "end", if every end
            but a time-out is a goal.
        on_failure: "restart" goes on from a new start, within the episode. "end" ends the episode.
        failure_cost: What a failure costs, on top of its step.
        on_time_out: "continue" lifts the time limit. "fail" makes a time-out a failure. That is
            the default for Sokoban, where a box can get stuck.
    """
    if not all(hasattr(env, name) for name in ("action_spec", "reward_spec", "unwrapped")):
        raise TypeError(f"from_jumanji needs a Jumanji environment, not {type(env).__name__}")
    _problem.require_no_auto_reset(env)
    _problem.require_priced_failures(on_failure, failure_cost)
    name = type(env.unwrapped).__name__
    inner, first = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
    sizes = _action_sizes(env, name, first)
    task = _task_of(env, name, goal)
    limit = _time_limit(env, name, inner)
    is_timed = _problem.time_outs_fail(on_time_out, task.has_dead_ends) and limit is not None

    def reset(key: Array) -> tuple[Any, Any]:
        state, start = env.reset(_problem.plain_key(key))
        return start.observation, state

    def step(key: Array, state: Any, action: Array) -> Outcome:
        is_late = jnp.bool_(False)
        if limit is not None:
            clock, is_late = _problem.held_back(state.step_count, limit)
            state = dataclasses.replace(state, step_count=clock)
        parts = jnp.stack(jnp.unravel_index(action, sizes)).reshape(env.action_spec.shape)
        state, after = env.step(state, parts.astype(env.action_spec.dtype))
        succeeded = after.last() & (not task.is_rewarded or after.reward > 0)
        ended = after.last() | (is_timed & is_late)
        return Outcome(after.observation, state, after.reward, ended, succeeded)

    if features is None:
        has_idle_clock = hasattr(first.observation, "step_count") and limit and not is_timed
        features = _without_clock if has_idle_clock else "raw"
    mask = _action_mask if hasattr(first.observation, "action_mask") else None
    actions = math.prod(sizes)
    simulator = Simulator(f"Jumanji {name}", reset, step, actions, task.goal, is_timed, mask)
    cost, goal = task.cost if cost is None else cost, None if goal == "end" else goal
    return _problem.problem(simulator, features, cost, goal, on_failure, failure_cost)


def _task_of(env: Any, name: str, goal: Any) -> _Task:
    is_jumanjis = type(env.unwrapped).__module__.startswith("jumanji.")
    task = _TASKS.get(name) if is_jumanjis else None
    if goal is not None:
        return _Task("any end", has_dead_ends=task is not None and task.has_dead_ends)
    if task is None:
        raise ValueError(
            f"the goal of {name} is not known, and its ends may be failures: pass "
            "goal=f(observation, reward), or goal='end' if every end but a time-out is a goal"
        )
    return task


def _action_sizes(env: Any, name: str, first: Any) -> tuple[int, ...]:
    """How many values each part of an action has. `first` has the shapes of a time step."""
    if not hasattr(env.action_spec, "num_values"):
        raise ValueError(f"from_jumanji needs discrete actions, and those of {name} are not")
    sizes = tuple(np.ravel(env.action_spec.num_values).tolist())
    mask = getattr(first.observation, "action_mask", None)
    if first.reward.shape or (mask is not None and mask.size != math.prod(sizes)):
        raise ValueError(
            f"{name} has several agents, each with its own reward or mask of actions: build it "
            "with one, or write your own joint actions with envs.from_functions"
        )
    if math.prod(sizes) > _MAX_ACTIONS:
        raise ValueError(
            f"{name} has {math.prod(sizes):,} actions, and the limit is {_MAX_ACTIONS:,}: build a "
            "smaller one"
        )
    return sizes


def _time_limit(env: Any, name: str, inner: Any) -> int | None:
    limit = getattr(env, "time_limit", None)
    if limit is not None and not hasattr(inner, "step_count"):
        raise ValueError(
            f"{name} has a time_limit, but its state has no step_count, so a time-out cannot be "
            "told from a true end: give its count of steps that name"
        )
    return limit


def _action_mask(observation: Any) -> Array:
    """[A] Jumanji's mask. After an end it may allow nothing, where ours allow anything."""
    mask = jnp.ravel(observation.action_mask).astype(bool)
    return mask | ~mask.any()


def _without_clock(observation: Any) -> Array:
    parts = jax.tree.leaves(observation)
    return as_one_vector([part for part in parts if part is not observation.step_count])
