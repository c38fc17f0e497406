"""Problems given by functions, over states of any shape."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import integer, real
from jaxssp._core._identity import built_in, is_built_in
from jaxssp._core._numerics import least_index, matmul
from jaxssp._core._programs import Program, fixed
from jaxssp._core._tree import copied, pytree, select, static, strong
from jaxssp.envs._base import Canvas, Env, InOwnSpace, Numbered, Reference, paid
from jaxssp.envs._examples import walked
from jaxssp.envs._features._base import as_features, as_one_vector
from jaxssp.envs._features._boxes import corners, like_state, require_fit, without_keys
from jaxssp.envs._features._named import named_features
from jaxssp.envs._features._structures import Copies, Dense, Sparse
from jaxssp.envs._spaces import FunctionSpace, Space, State


@pytree
class LinearReference(Reference):
    """The optimum of an exactly linear problem: Q* = φᵀw*."""

    initial_value: Array
    weights: Array  # [d] w*
    error: Array  # [] An estimate of the largest error of Q*.

    def q_values(self, space: Space, state: State) -> Array:
        """[A] Q*(state, ·)."""
        q_values = matmul(space.features(state), self.weights)
        return jnp.where(space.action_mask(state), q_values, jnp.inf)

    def gap(self, space: Space, state: State, action: Array) -> Array:
        q_values = self.q_values(space, state)
        return q_values[action] - q_values.min()

    def action(self, space: Space, state: State) -> Array:
        return least_index(self.q_values(space, state), space.action_mask(state))

    def _value(self, space: Space, state: State) -> Array:
        return self.q_values(space, state).min()


class _Measures(NamedTuple):
    """The traces of a user's reference."""

    kind: type
    gap: Program
    initial_value: Program


@pytree
class _FixedReference(Reference):
    """A user's reference, which measures as it did when its problem was built."""

    reference: Reference
    measures: _Measures = static()

    @property
    def initial_value(self) -> Array:  # type: ignore[override]
        return self.measures.initial_value([], self.reference)

    def gap(self, space: Space, state: State, action: Array) -> Array:
        return self.measures.gap([], self.reference, space, state, action)

    def action(self, space: Space, state: State) -> Array:
        return self.reference.action(space, state)

    def _value(self, space: Space, state: State) -> Array | None:
        return self.reference._value(space, state)


@pytree
class FunctionEnv(Numbered):
    """See `from_functions`."""

    space: FunctionSpace
    reference: Reference | None
    _reset: Partial
    _sample: Partial
    _cost: Partial
    _is_goal: Partial
    _constants: dict[str, Any]
    _noise: Partial | None = None  # See `with_cost_noise`.
    _canvas: Canvas | None = static(default=None)
    _measures: _Measures | None = static(default=None)
    _place: Array | None = None

    @property
    def box(self) -> tuple[Any, Any] | None:
        if self._canvas is None:
            return None
        state = without_keys(state_of(self._reset))
        return like_state(self._canvas.low, state), like_state(self._canvas.high, state)

    @property
    def _reference_as_built(self) -> Reference | None:
        reference, measures = self.reference, self._measures
        if reference is None or measures is None:
            return reference
        is_replaced = type(reference) is not measures.kind
        return reference if is_replaced else _FixedReference(reference, measures)

    def reset(self, key: Array) -> State:
        return jax.tree.map(strong, self._reset(key))

    def step(self, key: Array, state: State, action: Array) -> tuple[State, Array, Array]:
        state, action = jax.tree.map(jnp.asarray, state), jnp.asarray(action, jnp.int32)
        moved = self._sample(key, state, action)
        moved = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), moved, state)
        done = self._is_goal(state)
        next_state = select(done, state, moved)
        cost = jnp.where(done, 0, paid(self._noise, key, self._mean_cost(state, action)))
        return next_state, cost, jnp.asarray(self._is_goal(next_state), bool)

    def _with_function(self, features: Callable[[State], Array]) -> "FunctionEnv":
        space = function_space(
            features,
            state_of(self._reset),
            self.num_actions,
            self.space._mask,
            self.space._examples,
        )
        reference = self._reference_as_built
        if reference is not None:
            reference = InOwnSpace(reference.initial_value, reference, self.space)
        return dataclasses.replace(self, space=space, reference=reference, _measures=None)

    def _mean_cost(self, state: State, action: Array) -> Array:
        return jnp.asarray(self._cost(state, action), float)

    def constants(self) -> dict[str, Any]:
        return {name: float(value) for name, value in self._constants.items()}

    def __repr__(self) -> str:
        optimum = "unknown" if self.reference is None else "known"
        stack = f", batch_shape={self.batch_shape}" if self.batch_shape else ""
        sizes = f"num_actions={self.num_actions}, dim={self.dim}"
        return f"FunctionEnv({sizes}, optimum {optimum}{stack})"


def from_functions(
    *,
    features: Callable[[State], Array] | str,
    sample: Callable[[Array, State, Array], State],
    cost: Callable[[State, Array], Array],
    is_goal: Callable[[State], Array],
    reset: Callable[[Array], State],
    num_actions: int | None = None,
    action_mask: Callable[[State], Array] | None = None,
    reference: Reference | None = None,
    b_star: float | None = None,
    t_star: float | None = None,
    c_min: float | None = None,
    box: tuple[Any, Any] | None = None,
) -> Env:
    """Build a problem from JAX functions of one state, which may be any pytree of arrays.

    The functions are traced now, so the problem keeps the values that they read now: globals,
    attributes and arrays. Bind parameters with `jax.tree_util.Partial`: they are then leaves, and
    new values do not recompile. Test the result with `jaxssp.check_env`.

    Args:
        features: `features(state)` is [A, d]. Or it is [k], and each action gets its own copy.
            It may be a name, as for `with_features`.
        sample: `sample(key, state, action)` draws the next state.
        cost: `cost(state, action)` is at least 0.
        is_goal: `is_goal(state)`.
        reset: `reset(key)` draws the first state, which is not a goal.
        num_actions: A, where the features do not show it.
        action_mask: `action_mask(state)` is [A] bool; by default all actions exist.
        reference: The optimum, if it is known. Without it, runs report cost and no regret.
        b_star: A bound on the largest optimal value, for `agents.make`.
        t_star: A bound on the optimal policy's expected time to the goal, likewise.
        c_min: The least cost, likewise.
        box: The corners (low, high) between which the numbers of a state lie. For a state that is
            a dictionary, each is a dictionary like it. Features can then be named, and pictures
            span the box.
    """
    reset = fixed(reset, draws=True)
    state, action = state_of(reset), np.int32(0)
    canvas = None if box is None else _canvas_of(box, without_keys(state))
    if isinstance(features, str):
        features = named_features(features, box, {})
    sample, cost = fixed(sample, state, action, draws=True), fixed(cost, state, action)
    is_goal = fixed(is_goal, state)
    examples = Partial(walked, reset, sample, is_goal)
    space = function_space(features, state, num_actions, action_mask, examples)

    moved = jax.eval_shape(sample, jax.random.key(0), state, action)
    _require_shape("sample(key, state, action)", moved, _shapes(state))
    _require_shape("cost(state, action)", jax.eval_shape(cost, state, action), [])
    _require_shape("is_goal(state)", jax.eval_shape(is_goal, state), [])
    for old, new in zip(jax.tree.leaves(state), jax.tree.leaves(moved), strict=True):
        if jnp.issubdtype(new.dtype, jnp.floating) and not jnp.issubdtype(old.dtype, jnp.floating):
            raise TypeError(
                f"reset gives {old.dtype} where sample gives {new.dtype}; start from floats"
            )

    constants = {"b_star": b_star, "t_star": t_star, "c_min": c_min}
    reference = copied(reference)
    return FunctionEnv(
        space=space,
        reference=reference,
        _reset=reset,
        _sample=sample,
        _cost=cost,
        _is_goal=is_goal,
        _constants={name: real(name, v) for name, v in constants.items() if v is not None},
        _canvas=canvas,
        _measures=_measures_of(reference, space, state),
    )


def state_of(reset: Callable[[Array], State]) -> State:
    """The shapes and types of a state."""
    return jax.eval_shape(lambda: jax.tree.map(strong, reset(jax.random.key(0))))


def _canvas_of(box: Any, state: State) -> Canvas:
    if not hasattr(box, "__len__") or len(box) != 2:
        raise ValueError(f"box must be the two corners (low, high), not {box!r}")
    low, high, parts = corners(*box)
    require_fit(parts, state)
    if len(low) != (size := sum(leaf.size for leaf in jax.tree.leaves(state))):
        raise ValueError(f"a state has {size} numbers, and each corner of the box has {len(low)}")
    names = [f"{name}[{i}]" if n > 1 else name for name, n in parts or () for i in range(n)]
    return Canvas(tuple(map(float, low)), tuple(map(float, high)), tuple(names) or None)


def function_space(
    features: Any,
    state: State,
    num_actions: int | None,
    action_mask: Any = None,
    examples: Partial | None = None,
) -> FunctionSpace:
    """The space of a function that gives [A, d] or [k] features of states like `state`."""
    actions = None if num_actions is None else integer("num_actions", num_actions)
    features = as_features(features, state)
    function = fixed(features._function, state)
    found = jax.eval_shape(function, state)
    if not features.is_sparse and _is_raw(found, state, actions):
        return function_space(Partial(_flattened, function), state, actions, action_mask, examples)
    layout: Dense | Copies
    if features.is_sparse and actions is not None:
        count, is_binary = len(found[0]), not found[1].ndim
        layout = Sparse(actions, actions * features.size, count, is_binary, features._is_reshifted)
    else:
        layout = _layout_of([features.size] if features.is_sparse else _shapes(found), actions)
    features = dataclasses.replace(features, _function=function)
    if action_mask is not None:
        action_mask = fixed(action_mask, state)
        found = jax.eval_shape(action_mask, state)
        _require_shape("action_mask(state)", found, [layout.num_actions])
    return FunctionSpace(features, action_mask, layout, examples)


def _is_raw(found: Any, state: State, actions: int | None) -> bool:
    """Whether features have the state's shapes, as `lambda s: s` gives, and not [k] or [A, d]."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(found)]
    if actions is None or shapes != [leaf.shape for leaf in jax.tree.leaves(state)]:
        return False
    is_array = jax.tree_util.all_leaves([found])
    return not (is_array and (found.ndim == 1 or found.shape[:-1] == (actions,)))


@built_in
def _flattened(features: Partial, state: State) -> Array:
    return as_one_vector(features(state))


def _layout_of(shape: Any, actions: int | None) -> Dense | Copies:
    if isinstance(shape, list) and all(isinstance(n, int) and n > 0 for n in shape):
        if len(shape) == 1 and actions is not None:
            return Copies(actions, actions * shape[0])
        if len(shape) == 2 and actions in (None, shape[0]):
            return Dense(*shape)
    raise ValueError(
        f"features(state) must have shape [{actions or 'A'}, d], or [k] with num_actions, "
        f"not {shape}. jnp.ravel makes an image a vector"
    )


def _measures_of(reference: Reference | None, space: Space, state: State) -> _Measures | None:
    if reference is None or is_built_in(reference):
        return None
    gap = fixed(type(reference).gap, reference, space, state, np.int32(0))
    value = fixed(operator.attrgetter("initial_value"), reference)
    return _Measures(type(reference), gap.func, value.func)  # type: ignore[arg-type]


def _require_shape(call: str, found: Any, expected: Any) -> None:
    if _shapes(found) != expected:
        raise ValueError(f"{call} must have shape {expected}, not {_shapes(found)}")


def _shapes(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: list(leaf.shape), tree)
