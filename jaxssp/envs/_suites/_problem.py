"""A suite's environment as a problem: its costs, its goal, and what follows its other ends.

An adapter describes the environment as a `Simulator`, and `problem` does the rest.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import choice, real
from jaxssp._core._identity import built_in
from jaxssp._core._loops import replace_in_any_lane
from jaxssp._core._programs import fixed
from jaxssp._core._tree import pytree, select, static, strong
from jaxssp.envs._base import Canvas, Numbered
from jaxssp.envs._examples import walked
from jaxssp.envs._features._named import named_features
from jaxssp.envs._functions import FunctionSpace, function_space, state_of
from jaxssp.envs._spaces import State

Cost = float | Callable[[Array], Array]
Goal = Callable[[Any, Array], Array]
OnFailure = Literal["restart", "end"]
OnTimeOut = Literal["continue", "fail"]


class Outcome(NamedTuple):
    """One step of an environment, in the terms that all suites share."""

    observation: Any
    inner: Any  # The suite's own state.
    reward: Array
    ended: Array  # [] bool: at the goal or by a failure.
    succeeded: Array  # [] bool: at the goal, as far as the adapter knows it.


@dataclasses.dataclass(frozen=True)
class Simulator:
    """What an adapter says of an environment."""

    name: str
    reset: Callable[[Array], tuple[Any, Any]]  # key -> observation, inner
    step: Callable[[Array, Any, Array], Outcome]  # key, inner, action
    num_actions: int
    goal: str  # When a step has `succeeded`, in words.
    time_outs_fail: bool = False  # A time-out has `ended`.
    action_mask: Callable[[Any], Array] | None = None  # Of an observation.
    canvas: Canvas | None = None


@pytree
class SuiteEnv(Numbered):
    """A problem from `from_gymnax`, `from_navix`, `from_xminigrid` or `from_jumanji`."""

    space: FunctionSpace
    _reset: Partial
    _step: Partial  # key, state, action -> the next state, the reward, whether it succeeded.
    _cost: Partial  # Of a reward.
    _is_goal: Partial | None  # The caller's, of an observation and a reward.
    _failure_cost: Array | None  # [] None if every end is the goal.
    _restarts: bool = static()  # After a failure.
    _summary: str = static()
    _canvas: Canvas | None = static()
    _end_rewards: tuple[float, float] | None = static(default=None)  # Other ends stop a seed.
    reference: None = None
    _place: Array | None = None

    def _seen(self, state: State) -> Any:
        return state["observation"]

    def _with_seen(self, state: State, seen: Any) -> State:
        return state | {"observation": seen}

    def _with_function(self, features: Callable[[Any], Array]) -> "SuiteEnv":
        space = _space_of(features, self._reset, self._step, self.num_actions, self.space._mask)
        return dataclasses.replace(self, space=space)

    def reset(self, key: Array) -> State:
        return self._reset(key)

    def _reset_if(self, needed: Array, key: Array, state: State) -> State:
        # A suite's reset may lay out a whole maze, so it runs only if some seed needs it.
        return replace_in_any_lane(needed, lambda: self.reset(key), state)

    def step(self, key: Array, state: State, action: Array) -> tuple[State, Array, Array]:
        if self._restarts:
            key, restart_key = jax.random.split(key)
        moved, reward, at_goal = self._step(key, state, jnp.asarray(action, jnp.int32))
        cost = jnp.asarray(self._cost(reward), float)
        cost = jnp.where(cost >= 0, cost, jnp.nan)
        if self._end_rewards is not None:
            least, most = self._end_rewards
            cost = jnp.where(moved["ended"] & ((reward < least) | (reward > most)), jnp.nan, cost)
        if self._is_goal is not None:
            at_goal = jnp.asarray(self._is_goal(moved["observation"], reward), bool)
        failed = moved["ended"] & ~at_goal
        if self._failure_cost is not None:
            cost += jnp.where(failed, self._failure_cost, 0)
        moved = moved | {"ended": at_goal | failed}
        if self._restarts:
            moved = self._reset_if(failed, restart_key, moved)
        next_state = select(state["ended"], state, moved)
        return next_state, jnp.where(state["ended"], 0, cost), next_state["ended"]

    def __repr__(self) -> str:
        return f"SuiteEnv(num_actions={self.num_actions}, dim={self.dim}; {self._summary})"


def problem(
    simulator: Simulator,
    features: Callable[[Any], Any] | str,
    cost: Cost,
    goal: Goal | None,
    on_failure: OnFailure | None,
    failure_cost: float,
) -> SuiteEnv:
    """Trace a simulator, and check the options. `on_failure` is None if every end is the goal."""
    reset = fixed(functools.partial(_first_state, simulator), draws=True)
    pair = state_of(reset), np.int32(0)
    step = fixed(functools.partial(_move, simulator), *pair, draws=True)
    moved, reward, _ = jax.eval_shape(step, jax.random.key(0), *pair)
    if callable(cost):
        price = fixed(cost, reward)
    else:
        price = Partial(_constant, jnp.asarray(real("cost", cost), float))
    canvas = simulator.canvas
    if isinstance(features, str):
        box = None if canvas is None else (canvas.low, canvas.high)
        features = named_features(features, box, {})
    penalty = None
    if on_failure is not None:
        choice("on_failure", on_failure, ("restart", "end"))
        penalty = jnp.asarray(real("failure_cost", failure_cost), float)
    return SuiteEnv(
        space=_space_of(features, reset, step, simulator.num_actions, simulator.action_mask),
        _reset=reset,
        _step=step,
        _cost=price,
        _is_goal=None if goal is None else _checked_goal(goal, moved["observation"], reward),
        _failure_cost=penalty,
        _restarts=on_failure == "restart",
        _summary=_in_words(simulator, goal, on_failure),
        _canvas=canvas,
    )


def require_priced_failures(on_failure: OnFailure, failure_cost: float) -> None:
    """Refuse options under which the quickest failure would be as good as the goal."""
    choice("on_failure", on_failure, ("restart", "end"))
    if on_failure == "end" and not real("failure_cost", failure_cost):
        raise ValueError(
            "with on_failure='end', a failure that costs nothing is as good as the goal: pass a "
            "failure_cost above the cost of reaching the goal, or on_failure='restart'"
        )


def require_no_auto_reset(env: Any) -> None:
    """Refuse a wrapper that hides an episode's last state. Wrappers keep their inside as `_env`."""
    while env is not None:
        if "AutoReset" in type(env).__name__:
            raise TypeError(
                f"{type(env).__name__} hides how an episode ends: pass the environment without it"
            )
        env = vars(env).get("_env")


def time_outs_fail(on_time_out: OnTimeOut | None, has_dead_ends: bool) -> bool:
    if on_time_out is None:
        return has_dead_ends
    return choice("on_time_out", on_time_out, ("continue", "fail")) == "fail"


def plain_key(key: Array) -> Array:
    """[2] uint32: a key in the form for which the suites were written, to keep in their states."""
    return jax.random.bits(key, (2,), jnp.uint32)


def held_back(clock: Array, limit: int) -> tuple[Array, Array]:
    """A count of steps from which one more does not reach `limit`, and whether `clock` would.

    A suite that steps from the first ends no episode by its time limit, so its ends are true ones.
    """
    return jnp.minimum(clock, limit - 2), clock >= limit - 1


def _advance(simulator: Simulator, key: Array, state: State, action: Array) -> tuple[Any, ...]:
    outcome = simulator.step(key, state["inner"], action)
    ended, succeeded = jnp.asarray(outcome.ended, bool), jnp.asarray(outcome.succeeded, bool)
    moved = {"observation": outcome.observation, "inner": outcome.inner, "ended": ended}
    return moved, outcome.reward, succeeded


def _move(simulator: Simulator, key: Array, state: State, action: Array) -> tuple[Any, ...]:
    """As `_advance`, with the next state cast to the dtypes of `state`."""
    moved, *rest = _advance(simulator, key, state, action)
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), moved, state), *rest


def _first_state(simulator: Simulator, key: Array) -> State:
    """A first state in the dtypes that a step gives, since a suite may start from integers."""
    observation, inner = simulator.reset(key)
    state = {"observation": observation, "inner": inner, "ended": jnp.bool_(False)}
    later = jax.eval_shape(functools.partial(_advance, simulator), key, state, jnp.int32(0))[0]
    return jax.tree.map(lambda x, y: strong(jnp.asarray(x, jnp.result_type(x, y))), state, later)


def _space_of(
    features: Any, reset: Partial, step: Partial, actions: int, action_mask: Any
) -> FunctionSpace:
    if not callable(features):
        raise TypeError(f"features must be a function, not {type(features).__name__}")
    examples = Partial(walked, reset, Partial(_next_state, step), Partial(_has_ended))
    observation = state_of(reset)["observation"]
    space = function_space(features, observation, actions, action_mask, examples)
    return dataclasses.replace(space, _input="observation")


def _checked_goal(goal: Goal, observation: Any, reward: Any) -> Partial:
    if not callable(goal):
        raise TypeError(f"goal must be a function f(observation, reward), not {goal!r}")
    is_goal = fixed(goal, observation, reward)
    answer = jax.eval_shape(is_goal, observation, reward)
    if getattr(answer, "shape", None) != () or answer.dtype != bool:
        raise ValueError(f"goal(observation, reward) must be one boolean, not {answer}")
    return is_goal


def _in_words(simulator: Simulator, goal: Goal | None, on_failure: OnFailure | None) -> str:
    parts = [simulator.name, f"the goal is {simulator.goal if goal is None else 'as given'}"]
    if on_failure is not None:
        parts.append(f"a failure {'restarts' if on_failure == 'restart' else 'ends the episode'}")
    parts.append("a time-out is a failure" if simulator.time_outs_fail else "no time limit")
    return "; ".join(parts)


@built_in
def _next_state(step: Partial, key: Array, state: State, action: Array) -> State:
    return step(key, state, action)[0]


@built_in
def _has_ended(state: State) -> Array:
    return state["ended"]


@built_in
def _constant(cost: Array, reward: Array) -> Array:
    return cost
