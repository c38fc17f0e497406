"""A simulator with many goals, each of which is a ball around a point."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from jaxssp._core._arguments import positive
from jaxssp._core._identity import built_in
from jaxssp._core._loops import iterate, replace_in_any_lane
from jaxssp._core._programs import fixed
from jaxssp._core._tree import pytree, static, strong
from jaxssp.envs._base import Env, Numbered, wander
from jaxssp.envs._examples import walked
from jaxssp.envs._features._boxes import without_keys
from jaxssp.envs._features._named import named_features
from jaxssp.envs._functions import FunctionEnv, function_space, state_of
from jaxssp.envs._goals._problem import GoalEnv
from jaxssp.envs._goals._sources import (
    SAMPLES,
    Source,
    checked_goals,
    is_among,
    sample_of,
    sources_of,
)
from jaxssp.envs._goals._spaces import GoalSpace, mask_of_state
from jaxssp.envs._spaces import FunctionSpace, State

_REDRAWS = 64  # Of a start and a goal that will not do.
_MOST_TILED_AXES = 7  # Of a state and a goal together. On more, the default features are raw.


@pytree
class SimulatedGoalEnv(GoalEnv, Numbered):
    """See `with_goals`."""

    space: GoalSpace
    base: Env
    _start: Partial  # Of a key.
    _drawn: Source
    _spared: Source | None
    _corners: Any  # (low, high), in the structure of what features see. None if not known.
    reference: None = None
    _canvas: None = static(default=None)
    _place: Array | None = None

    @property
    def box(self) -> tuple[Any, Any] | None:
        return jax.tree.map(np.asarray, self._corners)

    def _seen(self, state: State) -> Any:
        return self.space._input_of(state)

    def reset(self, key: Array) -> State:
        def redrawn(last: tuple[Array, State]) -> tuple[Array, State]:
            key = jax.random.fold_in(last[0], 2)
            return key, _pair(self._start, self._drawn.draw, key)

        first = key, _pair(self._start, self._drawn.draw, key)
        return iterate(redrawn, first, lambda last: self._will_do(last[1]), _REDRAWS)[1]

    def _will_do(self, start: State) -> Array:
        avoided, radius = self._drawn.avoided, self.space.radius
        is_spared = avoided is not None and is_among(avoided, start["goal"], radius)
        return ~(self.space.is_reached(start) | is_spared)

    def _reset_if(self, needed: Array, key: Array, state: State) -> State:
        return replace_in_any_lane(needed, lambda: self.reset(key), state)

    def _move(self, key: Array, state: State, action: Array) -> tuple[State, Array]:
        return _moved(self.base, key, state, action)

    def _checked_goal(self, goal: Any) -> Array:
        return checked_goals([goal], state_of(self.reset)["goal"], None)[0]

    def _with_function(self, features: Callable[[Any], Array]) -> "SimulatedGoalEnv":
        space, seen = self.space, self._seen(state_of(self.reset))
        new = function_space(features, seen, self.num_actions, space._mask)
        changed = dataclasses.replace(space, _features=new._features, _layout=new._layout)
        return dataclasses.replace(self, space=changed)

    def constants(self) -> dict[str, Any]:
        return {name: value for name, value in self.base.constants().items() if name == "c_min"}

    def __repr__(self) -> str:
        stack = f", batch_shape={self.batch_shape}" if self.batch_shape else ""
        return f"SimulatedGoalEnv(num_actions={self.num_actions}, dim={self.dim}{stack})"


def _moved(base: Env, key: Array, state: State, action: Array) -> tuple[State, Array]:
    """A step of `base`. Where that would end an episode, it leads to a start."""
    moved, cost, has_ended = base.step(key, state, action)
    return base._reset_if(has_ended, jax.random.fold_in(key, 2), moved), cost


@built_in
def _pair(start: Partial, goal: Partial, key: Array) -> State:
    state = {"state": start(key), "goal": goal(jax.random.fold_in(key, 1))}
    return jax.tree.map(lambda part: strong(jnp.asarray(part)), state)


@built_in
def _wandered(base: Env, key: Array, state: State, action: Array) -> State:
    return state | {"state": _moved(base, key, state["state"], action)[0]}


@built_in
def _never(state: State) -> Array:
    return jnp.bool_(False)


@built_in
def _own_start(base: Env, key: Array) -> State:
    return base.reset(key)


def problem(
    env: Env, goals: Any, held_out: Any, starts: Any, radius: Any, goal_of: Any, shared: bool
) -> SimulatedGoalEnv:
    """Check the goals, and give the problem its default features."""
    if isinstance(env, FunctionEnv):
        env = dataclasses.replace(env, _is_goal=Partial(_never), reference=None, _measures=None)
    state = state_of(env.reset)
    seen = env._seen(state)
    start = Partial(_own_start, env) if starts is None else _start_of(starts, state)
    goal_of = None if goal_of is None else fixed(goal_of, seen)
    like = seen if goal_of is None else jax.eval_shape(goal_of, seen)
    if not isinstance(like, jax.ShapeDtypeStruct):
        raise ValueError("a goal is one array: pass goal_of=, a function from a state to that")
    if radius is None and jnp.issubdtype(like.dtype, jnp.floating):
        raise ValueError("a goal of real numbers needs radius=: how near to it a state must come")
    radius = None if radius is None else jnp.asarray(positive("radius", radius), float)
    box = None if env.box is None else tuple(_shaped(corner, seen) for corner in env.box)
    goal_box = box if goal_of is None else None
    drawn, spared = sources_of(goals, held_out, like, goal_box, radius)
    if goal_box is None and like.size <= _MOST_TILED_AXES:
        points = [sample_of(each.draw) for each in (drawn, spared) if each is not None]
        if goal_of is None:  # The goals are states, and so show where those lie.
            box = goal_box = _box_around([*points, env._seen(wander(env)[0])])
        else:
            goal_box = _box_around(points)
    if box is not None and goal_box is not None:
        box = tuple({"state": x, "goal": y} for x, y in zip(box, goal_box, strict=True))
    else:
        box = None
    is_small = box is not None and len(ravel_pytree(box[0])[0]) <= _MOST_TILED_AXES

    inner = env.space._of_inputs() if isinstance(env.space, FunctionSpace) else env.space
    first = Partial(_pair, start, drawn.draw)
    space = function_space(
        features=named_features("tiles" if is_small else "raw", box, {}),
        state={"state": seen, "goal": state_of(drawn.draw)},
        num_actions=env.num_actions,
        action_mask=Partial(mask_of_state, inner),
        examples=Partial(walked, first, Partial(_wandered, env), Partial(_never)),
    )
    own = {"_input": getattr(env.space, "_input", None), "_goal_of": goal_of, "radius": radius}
    space = GoalSpace.of(space, **own, is_shared=shared)
    built = SimulatedGoalEnv(space, env, start, drawn, spared, box)
    for each in [built] if spared is None else [built, built.held_out]:
        if not _has_trips(each):
            raise ValueError(
                "nearly every goal that is drawn is reached at the start, or is held out: pass "
                "other goals, or a smaller radius"
            )
    return built


@jax.jit
def _has_trips(env: SimulatedGoalEnv) -> Array:
    keys = jax.random.split(jax.random.key(0), SAMPLES)
    will_do = jax.vmap(lambda key: env._will_do(_pair(env._start, env._drawn.draw, key)))(keys)
    return will_do.mean() > 0.25  # Then all of an episode's draws fail once in 10⁸ episodes.


def _start_of(starts: Any, state: State) -> Partial:
    if not callable(starts):
        raise TypeError(f"on a simulator, starts must be a function of a key, not {starts!r}")
    start = fixed(starts, draws=True)
    if state_of(start) != state:
        raise ValueError(f"starts(key) must be a state like {state}, not {state_of(start)}")
    return start


def _shaped(corner: Any, seen: Any) -> Any:
    """A corner of a problem's box, in the structure and the shapes of `seen`."""
    floats = jax.tree.map(lambda part: jnp.zeros(part.shape), without_keys(seen))
    return jax.tree.map(np.asarray, ravel_pytree(floats)[1](ravel_pytree(corner)[0].astype(float)))


def _box_around(points: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    goals = np.concatenate(points)
    low, high = goals.min(axis=0).astype(float), goals.max(axis=0).astype(float)
    return low, np.where(high > low, high, low + 1)
