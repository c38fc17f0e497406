"""Reading gymnax's environments. gymnax itself is not imported."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import real
from jaxssp._core._promotion import usual_promotion
from jaxssp.envs._base import Canvas, Env
from jaxssp.envs._features._boxes import is_bound
from jaxssp.envs._features._continuous import MAX_FEATURES, radial_features
from jaxssp.envs._suites import _problem
from jaxssp.envs._suites._gymnax_ends import Walks, step_without_limit, walk
from jaxssp.envs._suites._problem import Cost, Goal, OnFailure, Outcome, Simulator

_MAX_DEFAULT_AXES = 3
_LAKE, _HOLE_TILE, _GOAL_TILE = "FrozenLake-misc", 2, 3  # Its `desc` holds such tiles.
_SAY_THE_GOAL = (
    "pass goal=f(observation, reward) with on_failure='restart' or 'end', or goal='end' if every "
    "end is a goal"
)


def _one_hot(numbers: Array, observation: Array) -> Array:
    return numbers == observation


def _is_goal_tile(is_goal: Array, observation: Array, reward: Array) -> Array:
    return is_goal[observation]


@usual_promotion
def from_gymnax(
    env: Any,
    params: Any = None,
    *,
    features: Callable[[Any], Array] | str | None = None,
    cost: Cost | None = None,
    goal: Goal | Literal["end"] | None = None,
    on_failure: OnFailure | None = None,
    failure_cost: float = 0.0,
) -> Env:
    """Read a gymnax environment with discrete actions, as in `from_gymnax(*gymnax.make(name))`.

    Its time limit ends no episode, though an observation or a reward that reads the limit is still
    gymnax's own. It resets itself only after a failure that restarts. A state is a dictionary of
    `observation`, `inner` (gymnax's state) and `ended`.

    Without `goal`, every end is the goal, and random walks test that. If they find failures or a
    clock, one `cost` for every step is refused, and any other cost gets a warning. With one cost,
    a seed also stops at an end whose reward is unlike all that they met.

    Args:
        env: The environment.
        params: Its parameters; by default its own.
        features: `features(observation)` is [A, d], or [k] for each action to copy. Over a
            bounded observation it may be a name, as for `with_features`, and over any it may be
            "raw". By default, one-hot for a discrete observation, and `radial_features` over a
            bounded one of up to three numbers.
        cost: One cost for every step, or `cost(reward)`. By default it is minus the reward. A
            negative cost is refused if the walks meet it, and else stops its seed.
        goal: `goal(observation, reward)` says whether the step that gave them reached the goal,
            and any other end is a failure. Or "end", if every end is a goal. FrozenLake's goal is
            known.
        on_failure: "restart" goes on from a new start, within the episode. "end" ends the episode.
        failure_cost: What a failure costs, on top of its step.
    """
    if not all(hasattr(env, name) for name in ("reset_env", "step_env", "action_space")):
        raise TypeError(f"from_gymnax needs a gymnax environment, not {type(env).__name__}")
    if hasattr(env, "_env"):
        raise TypeError("from_gymnax would bypass a wrapper: pass the bare environment")
    params = env.default_params if params is None else params
    actions = getattr(env.action_space(params), "n", None)
    if actions is None:
        raise ValueError("from_gymnax needs discrete actions, and this environment's are not")
    observations = env.observation_space(params)
    low, high = _box(observations)
    features = _default_features(observations) if features is None else features
    is_lake = getattr(env, "name", None) == _LAKE
    counts_steps = cost is not None and not callable(cost)
    cost = jnp.negative if cost is None else cost
    if is_lake:  # Random walks may never reach the lake's goal, so read its tables.
        if callable(cost):
            _require_costs(jax.vmap(cost)(env.reward_schedule))
        goal = _goal_of_lake(env, on_failure) if goal is None else goal
    _require_matching(goal, on_failure, failure_cost)
    step_env = step_without_limit(env, params)

    def step(key: Array, inner: Any, action: Array) -> Outcome:
        observation, inner, reward, ended, _ = step_env(key, inner, action)
        return Outcome(observation, inner, reward, ended, succeeded=ended)

    simulator = Simulator(
        name=f"gymnax {type(env).__name__}",
        reset=lambda key: env.reset_env(key, params),
        step=step,
        num_actions=int(actions),
        goal="any end",
        canvas=Canvas(low, high) if low else None,
    )
    is_goal = goal if callable(goal) else None
    problem = _problem.problem(simulator, features, cost, is_goal, on_failure, failure_cost)
    if goal is not None and (counts_steps or is_lake):
        return problem

    walks = walk(problem.reset, problem._step, problem._cost, int(actions))
    _require_costs(walks.costs)
    if goal is None:
        return dataclasses.replace(problem, _end_rewards=_checked_ends(walks, counts_steps))
    return problem


def _default_features(observations: Any) -> Callable[[Any], Array]:
    if hasattr(observations, "n") and observations.n <= MAX_FEATURES:
        return Partial(_one_hot, jnp.arange(observations.n))
    low, high = _box(observations)
    if not 0 < len(low) <= _MAX_DEFAULT_AXES:
        by_name = "features='random', or " if low else ""
        raise ValueError(
            f"only a discrete observation, or a bounded one of up to {_MAX_DEFAULT_AXES} numbers, "
            f"has default features: pass {by_name}"
            "features=f(observation), such as envs.random_features(low, high) for numbers between "
            "low and high; or features='raw' for lsvi-neural"
        )
    return radial_features(low, high)


def _goal_of_lake(lake: Any, on_failure: str | None) -> Partial | Literal["end"]:
    tiles = jnp.ravel(lake.desc)
    if on_failure is not None:
        return Partial(_is_goal_tile, tiles == _GOAL_TILE)
    if (tiles == _HOLE_TILE).any():
        raise ValueError(
            "the lake's holes end an episode but are not goals: pass on_failure='restart' to start "
            "again from there, or on_failure='end' with a failure_cost"
        )
    return "end"


def _require_matching(goal: Any, on_failure: str | None, failure_cost: float) -> None:
    """Refuse options about failures without a goal that tells them apart, and the reverse."""
    if callable(goal):
        if on_failure is None:
            raise ValueError(
                "say what follows an end that is not the goal: pass on_failure='restart' to start "
                "again, or on_failure='end' with a failure_cost"
            )
    elif goal is not None and not (isinstance(goal, str) and goal == "end"):
        raise TypeError(f"goal must be a function f(observation, reward) or 'end', not {goal!r}")
    elif on_failure is not None or real("failure_cost", failure_cost):
        raise ValueError(
            "on_failure and failure_cost need goal=f(observation, reward), to tell the goal from a "
            "failure"
        )


def _require_costs(costs: Any) -> None:
    if (costs < 0).any():
        raise ValueError(
            "a step of this environment has a negative cost, as a positive reward gives: pass "
            "cost=1.0 for unit steps, or cost=f(reward)"
        )
    if not np.isfinite(costs).all():
        raise ValueError(
            "a step of this environment has a cost that is not finite: pass cost=1.0 for unit "
            "steps, or cost=f(reward)"
        )


def _checked_ends(walks: Walks, counts_steps: bool) -> tuple[float, float] | None:
    """Raise or warn if the walks suggest that some of the environment's ends are not goals.

    With one cost for every step (`counts_steps`), the quickest failure would be optimal, so doubt
    is an error. Where the cost follows the reward, a failure pays its own price, so doubt is a
    warning. Returns the range of rewards that an end must have during a run, or None for no such
    check.
    """
    if not walks.ended.any():
        warnings.warn(
            "random walks met no end of this environment, whose time limit is lifted, so it may "
            f"have none, or some that are failures: {_SAY_THE_GOAL}",
            stacklevel=3,
        )
        return None
    if (doubt := walks.doubt()) is None:
        return walks.usual_end_rewards() if counts_steps else None
    message = f"every end of this environment would count as the goal, but {doubt}: {_SAY_THE_GOAL}"
    if counts_steps:
        raise ValueError(message)
    warnings.warn(message, stacklevel=3)
    return None


def _box(space: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The corners of an observation space, or () and () if it has none."""
    if not hasattr(space, "low"):
        return (), ()
    low, high = (np.broadcast_to(x, space.shape).ravel() for x in (space.low, space.high))
    if not (is_bound(low) & is_bound(high)).all():
        return (), ()
    return tuple(low.tolist()), tuple(high.tolist())
