"""Reading XLand-MiniGrid's environments. The package itself is not imported."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxssp._core._promotion import usual_promotion
from jaxssp.envs._base import Env
from jaxssp.envs._suites import _problem
from jaxssp.envs._suites._problem import Cost, Goal, OnFailure, OnTimeOut, Outcome, Simulator


@usual_promotion
def from_xminigrid(
    env: Any,
    params: Any = None,
    *,
    features: Callable[[Any], Any] | str = "raw",
    cost: Cost = 1.0,
    goal: Goal | None = None,
    on_failure: OnFailure = "restart",
    failure_cost: float = 0.0,
    on_time_out: OnTimeOut | None = None,
) -> Env:
    """Read an XLand-MiniGrid environment, as in `from_xminigrid(*xminigrid.make(name))`.

    The goal is an end that is rewarded. Any other, such as the wrong door of `Memory`, is a
    failure. A state is a dictionary of `observation`, `inner` (the suite's time step) and `ended`.

    Args:
        env: The environment. Wrappers of its observation are kept.
        params: Its parameters, with the ruleset if it takes one; by default its own.
        features: `features(observation)`. By default the observation itself, for `lsvi-neural`.
        cost: One cost for every step, or `cost(reward)`.
        goal: `goal(observation, reward)`, in place of the environment's own.
        on_failure: "restart" goes on from a new start, within the episode. "end" ends the episode.
        failure_cost: What a failure costs, on top of its step.
        on_time_out: "continue" lifts the time limit. "fail" makes a time-out a failure. That is
            the default under a ruleset with rules, which can use up what the goal needs.
    """
    if not all(hasattr(env, name) for name in ("observation_shape", "default_params")):
        raise TypeError(
            f"from_xminigrid needs an XLand-MiniGrid environment, not {type(env).__name__}: write "
            "from_xminigrid(*xminigrid.make(name))"
        )
    _problem.require_no_auto_reset(env)
    _problem.require_priced_failures(on_failure, failure_cost)
    params = env.default_params() if params is None else params
    first = jax.jit(lambda key: env.reset(params, key).state)(jax.random.key(0))
    # Number 0 is the empty goal or rule. `Memory` keeps its goal apart from those.
    if goal is None and first.goal_encoding[0] == 0 and not hasattr(first.carry, "success_pos"):
        raise ValueError(
            "this environment has no goal: pass params.replace(ruleset=...) if it takes a "
            "ruleset, or else goal=f(observation, reward)"
        )
    is_timed = _problem.time_outs_fail(on_time_out, bool(np.any(first.rule_encoding[:, 0])))

    def reset(key: Array) -> tuple[Any, Any]:
        start = env.reset(params, _problem.plain_key(key))
        return start.observation, start

    def step(key: Array, before: Any, action: Array) -> Outcome:
        clock, is_late = _problem.held_back(before.state.step_num, params.max_steps)
        after = env.step(params, before.replace(state=before.state.replace(step_num=clock)), action)
        ended, succeeded = after.last() | (is_timed & is_late), after.last() & (after.reward > 0)
        return Outcome(after.observation, after, after.reward, ended, succeeded)

    name, actions = f"XLand-MiniGrid {type(env).__name__}", env.num_actions(params)
    simulator = Simulator(name, reset, step, actions, "an end with a reward", is_timed)
    return _problem.problem(simulator, features, cost, goal, on_failure, failure_cost)
