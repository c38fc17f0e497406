"""Reading NAVIX's environments."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._promotion import usual_promotion
from jaxssp.envs._base import Env
from jaxssp.envs._suites import _problem
from jaxssp.envs._suites._problem import Cost, Goal, OnFailure, OnTimeOut, Outcome, Simulator


@usual_promotion
def from_navix(
    env: Any,
    *,
    features: Callable[[Any], Any] | str = "raw",
    cost: Cost = 1.0,
    goal: Goal | None = None,
    on_failure: OnFailure = "restart",
    failure_cost: float = 0.0,
    on_time_out: OnTimeOut = "continue",
) -> Env:
    """Read a NAVIX environment, as in `from_navix(navix.make("Navix-LavaGapS5-v0"))`.

    The goal is the event that its task rewards, such as `rewards.on_target_fetched`. Under any
    other `reward_fn` it is the green square. Every other end, such as lava, is a failure. A state
    is a dictionary of `observation`, `inner` (NAVIX's time step) and `ended`.

    Args:
        env: The environment.
        features: `features(observation)`. By default the observation itself, for `lsvi-neural`.
        cost: One cost for every step, or `cost(reward)`.
        goal: `goal(observation, reward)`, in place of the task's own.
        on_failure: "restart" goes on from a new start, within the episode. "end" ends the episode.
        failure_cost: What a failure costs, on top of its step.
        on_time_out: "continue" lifts the time limit. "fail" makes a time-out a failure.
    """
    if not all(hasattr(env, name) for name in ("termination_fn", "reward_fn", "max_steps")):
        raise TypeError(f"from_navix needs a NAVIX environment, not {type(env).__name__}")
    _problem.require_priced_failures(on_failure, failure_cost)
    is_timed = _problem.time_outs_fail(on_time_out, has_dead_ends=False)
    task = _task_of(env) if goal is None else env.reward_fn

    def reset(key: Array) -> tuple[Any, Any]:
        first = env.reset(_problem.plain_key(key))
        return first.observation, first

    def step(key: Array, before: Any, action: Array) -> Outcome:
        clock, is_late = _problem.held_back(before.t, env.max_steps)
        # NAVIX would answer a step after an end with a reset.
        after = env.step(before.replace(t=clock, step_type=0 * before.step_type), action)
        succeeded = task(before.state, action, after.state) > 0
        ended = jnp.logical_or(after.is_termination(), is_timed & is_late)
        return Outcome(after.observation, after, after.reward, ended, succeeded)

    name, actions = f"NAVIX {type(env).__name__}", len(env.action_set)
    simulator = Simulator(name, reset, step, actions, getattr(task, "__name__", ""), is_timed)
    return _problem.problem(simulator, features, cost, goal, on_failure, failure_cost)


def _task_of(env: Any) -> Callable[[Any, Array, Any], Array]:
    """The function of `navix.rewards` that is positive at the goal of `env`, and nowhere else."""
    from navix import rewards

    if env.reward_fn in [task for name, task in vars(rewards).items() if name.startswith("on_")]:
        return env.reward_fn
    if "goal" in jax.eval_shape(env.reset, jax.random.key(0)).state.entities:
        return rewards.on_goal_reached
    raise ValueError(
        f"this {type(env).__name__} has no green square, and its reward_fn is not one of NAVIX's "
        "tasks, so its goal is not known: pass goal=f(observation, reward)"
    )
