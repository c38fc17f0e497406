"""Reading gymnax's environments. gymnax itself is not imported."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import choice, real
from jaxssp._core._identity import built_in
from jaxssp._core._programs import fixed
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import pytree, select, static, strong
from jaxssp.envs._base import Canvas, Env
from jaxssp.envs._examples import walked
from jaxssp.envs._features._boxes import is_bound
from jaxssp.envs._features._continuous import MAX_FEATURES, radial_features
from jaxssp.envs._features._named import named_features
from jaxssp.envs._functions import FunctionSpace, function_space, state_of
from jaxssp.envs._readers._gymnax_ends import Walks, step_without_limit, walk
from jaxssp.envs._spaces import State

_MAX_DEFAULT_AXES = 3
_LAKE, _HOLE_TILE, _GOAL_TILE = "FrozenLake-misc", 2, 3  # Its `desc` holds such tiles.
_SAY_THE_GOAL = (
    "pass goal=f(observation, reward) with on_failure='restart' or 'end', or goal='end' if every "
    "end is a goal"
)


@pytree
class _Ending:
    """Which steps reach the goal, and what follows the environment's other ends."""

    is_goal: Partial  # (observation, reward) -> bool
    failure_cost: Array  # []
    restarts: bool = static()


@pytree
class GymnaxEnv(Env):
    """A gymnax environment as a problem, built by `from_gymnax`."""

    space: FunctionSpace
    _reset: Partial
    _step: Partial
    _cost: Partial
    _ending: _Ending | None = None  # None if every end is the goal.
    _end_rewards: tuple[float, float] | None = static(default=None)  # See `_checked_ends`.
    _canvas: Canvas | None = static(default=None)
    reference: None = None
    _place: Array | None = None  # [] Its number in a stack, from `envs.stack`.

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return () if self._place is None else self._place.shape

    def _seen(self, state: State) -> Any:
        return state["observation"]

    def _with_seen(self, state: State, seen: Any) -> State:
        return state | {"observation": seen}

    def _with_function(self, features: Callable[[Any], Array]) -> "GymnaxEnv":
        space = _space_of(features, self._reset, self._step, self.num_actions)
        return dataclasses.replace(self, space=space)

    def reset(self, key: Array) -> State:
        return self._reset(key)

    def step(self, key: Array, state: State, action: Array) -> tuple[State, Array, Array]:
        ending = self._ending
        restart_key = None
        if ending is not None and ending.restarts:
            key, restart_key = jax.random.split(key)
        moved, reward = self._step(key, state, jnp.asarray(action, jnp.int32))
        cost = jnp.asarray(self._cost(reward), float)
        cost = jnp.where(cost >= 0, cost, jnp.nan)
        if self._end_rewards is not None:
            least, most = self._end_rewards
            cost = jnp.where(moved["ended"] & ((reward < least) | (reward > most)), jnp.nan, cost)
        if ending is not None:
            at_goal = jnp.asarray(ending.is_goal(moved["observation"], reward), bool)
            failed = moved["ended"] & ~at_goal
            cost += jnp.where(failed, ending.failure_cost, 0)
            moved = moved | {"ended": at_goal | failed}
            if restart_key is not None:
                moved = select(failed, self.reset(restart_key), moved)
        next_state = select(state["ended"], state, moved)
        return next_state, jnp.where(state["ended"], 0, cost), next_state["ended"]

    def __repr__(self) -> str:
        return f"GymnaxEnv(num_actions={self.num_actions}, dim={self.dim})"


def _advance(
    step: Callable[..., Any], key: Array, state: State, action: Array
) -> tuple[State, Array]:
    observation, inner, reward, ended, _ = step(key, state["inner"], action)
    return {"observation": observation, "inner": inner, "ended": jnp.asarray(ended, bool)}, reward


def _move(step: Callable[..., Any], key: Array, state: State, action: Array) -> tuple[State, Array]:
    """As `_advance`, with the next state cast to the dtypes of `state`."""
    moved, reward = _advance(step, key, state, action)
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), moved, state), reward


def _first_state(reset: Callable[..., Any], step: Callable[..., Any], key: Array) -> State:
    """A first state in the dtypes that a step gives, since gymnax may start from integers."""
    observation, inner = reset(key)
    state = {"observation": observation, "inner": inner, "ended": jnp.bool_(False)}
    later = jax.eval_shape(functools.partial(_advance, step), key, state, jnp.int32(0))[0]
    return jax.tree.map(lambda x, y: strong(jnp.asarray(x, jnp.result_type(x, y))), state, later)


def _space_of(features: Any, reset: Partial, step: Partial, actions: int) -> FunctionSpace:
    if not callable(features):
        raise TypeError(f"features must be a function, not {type(features).__name__}")
    examples = Partial(walked, reset, Partial(_next_state, step), Partial(_has_ended))
    space = function_space(features, state_of(reset)["observation"], actions, None, examples)
    return dataclasses.replace(space, _input="observation")


@built_in
def _next_state(step: Partial, key: Array, state: State, action: Array) -> State:
    return step(key, state, action)[0]


@built_in
def _has_ended(state: State) -> Array:
    return state["ended"]


@built_in
def _constant(cost: Array, reward: Array) -> Array:
    return cost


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
    cost: float | Callable[[Array], Array] | None = None,
    goal: Callable[[Any, Array], Array] | Literal["end"] | None = None,
    on_failure: Literal["restart", "end"] | None = None,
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
            bounded observation it may be a name, as for `with_features`. By default, one-hot for a
            discrete observation, and `radial_features` over a bounded one of up to three numbers.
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
    if isinstance(features, str):
        features = named_features(features, (low, high) if low else None, {})
    step_env = step_without_limit(env, params)

    def first_state(key: Array) -> State:
        return _first_state(lambda key: env.reset_env(key, params), step_env, key)

    reset = fixed(first_state, draws=True)
    pair = state_of(reset), np.int32(0)
    step = fixed(functools.partial(_move, step_env), *pair, draws=True)
    moved, reward = jax.eval_shape(step, jax.random.key(0), *pair)
    counts_steps = cost is not None and not callable(cost)
    if counts_steps:
        price = Partial(_constant, jnp.asarray(real("cost", cost), float))
    else:
        price = fixed(cost if callable(cost) else jnp.negative, reward)
    space = _space_of(features, reset, step, int(actions))
    is_lake = getattr(env, "name", None) == _LAKE
    if is_lake:  # Random walks may never reach the lake's goal, so read its tables.
        _require_costs(jax.vmap(price)(env.reward_schedule))
        goal = _goal_of_lake(env, on_failure) if goal is None else goal
    ending = _ending(goal, on_failure, failure_cost, (moved["observation"], reward))
    canvas = Canvas(low, high) if low else None
    problem = GymnaxEnv(space, reset, step, price, ending, _canvas=canvas)
    if goal is not None and (counts_steps or is_lake):
        return problem

    walks = walk(problem.reset, step, price, int(actions))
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
            "low and high"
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


def _ending(
    goal: Any, on_failure: str | None, failure_cost: float, outcome: tuple[Any, Any]
) -> _Ending | None:
    """How episodes end, from the options and an example of an observation and a reward."""
    failure_cost = real("failure_cost", failure_cost)
    if not callable(goal):
        if goal is not None and not (isinstance(goal, str) and goal == "end"):
            raise TypeError(
                f"goal must be a function f(observation, reward) or 'end', not {goal!r}"
            )
        if on_failure is not None or failure_cost:
            raise ValueError(
                "on_failure and failure_cost need goal=f(observation, reward), to tell the goal "
                "from a failure"
            )
        return None
    if on_failure is None:
        raise ValueError(
            "say what follows an end that is not the goal: pass on_failure='restart' to start "
            "again, or on_failure='end' with a failure_cost"
        )
    restarts = choice("on_failure", on_failure, ("restart", "end")) == "restart"
    is_goal = fixed(goal, *outcome)
    answer = jax.eval_shape(is_goal, *outcome)
    if getattr(answer, "shape", None) != () or answer.dtype != bool:
        raise ValueError(f"goal(observation, reward) must be one boolean, not {answer}")
    return _Ending(is_goal, jnp.asarray(failure_cost, float), restarts)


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
