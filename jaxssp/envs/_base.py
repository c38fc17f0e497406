"""What a problem is, and what regret is measured against."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._identity import built_in, has_own_code
from jaxssp._core._loops import once
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tracing import trace, tracing_as
from jaxssp._core._tree import pytree, select
from jaxssp._exact._names import Names
from jaxssp.envs._spaces import Space, State

_NOISE_STREAM = 2**31 - 1


class Reference(abc.ABC):
    """The optimum, in the form that a run needs to measure regret."""

    initial_value: Array  # V*, averaged over the start.

    @abc.abstractmethod
    def gap(self, space: Space, state: State, action: Array) -> Array:
        """Q*(state, action) − V*(state)."""

    @abc.abstractmethod
    def action(self, space: Space, state: State) -> Array:
        """An optimal action."""

    def _value(self, space: Space, state: State) -> Array | None:
        """V*(state), for a picture of a continuous problem, if it is known."""
        return None

    def _due(self, space: Space, state: State, next_state: State, at_goal: Array) -> Array:
        """The part of the optimum's cost of an episode that regret takes off at this step."""
        return jnp.where(at_goal, self.initial_value, 0)


@pytree
class TableReference(Reference):
    """The optimum of a finite problem."""

    initial_value: Array
    gaps: Array  # [S, A]
    policy: Array  # [S]

    def gap(self, space: Space, state: State, action: Array) -> Array:
        return self.gaps[state, action]

    def action(self, space: Space, state: State) -> Array:
        return self.policy[state]


@pytree
class InOwnSpace(Reference):
    """A reference that keeps the space it was made for, after its problem got other features."""

    initial_value: Array
    reference: Reference
    space: Space

    def gap(self, space: Space, state: State, action: Array) -> Array:
        return self.reference.gap(self.space, state, action)

    def action(self, space: Space, state: State) -> Array:
        return self.reference.action(self.space, state)

    def _value(self, space: Space, state: State) -> Array | None:
        return self.reference._value(self.space, state)


def paid(noise: Callable[[Array, Array], Array] | None, key: Array, mean: Array) -> Array:
    """The cost that a step pays: `mean`, or a draw of `noise` around it.

    The noise has its own stream of the step's `key`, so adding noise changes no move.
    """
    if noise is None:
        return mean
    return once(jnp.asarray(noise(jax.random.fold_in(key, _NOISE_STREAM), mean), float))


@built_in
@dataclasses.dataclass(frozen=True)
class Canvas:
    """The box in which a problem's states lie, and how to draw it."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    axes: tuple[str, ...] | None = None  # Their names.
    actions: tuple[str, ...] | None = None  # Likewise.
    are_moves: bool = False  # The actions are up, right, down and left.


class Env(abc.ABC):
    """A stochastic shortest path problem, as a pytree with a pure simulator."""

    space: Space
    reference: Reference | None  # None where the optimum is not known.
    _canvas: Canvas | None = None

    @abc.abstractmethod
    def reset(self, key: Array) -> State:
        """Draw the first state of an episode."""

    @abc.abstractmethod
    def step(self, key: Array, state: State, action: Array) -> tuple[State, Array, Array]:
        """Return the next state, the cost, and whether the next state is the goal.

        The goal absorbs at no cost: starting the next episode is the caller's job.
        """

    def _reset_if(self, needed: Array, key: Array, state: State) -> State:
        """A new first state if `needed`, and else `state`. A run calls this at every step."""
        return select(needed, once(self.reset(key)), state)

    def features(self, state: State) -> Array:
        """[A, d] φ(state, ·)."""
        return self.space.features(state)

    def action_mask(self, state: State) -> Array:
        """[A] bool: the action is available."""
        return self.space.action_mask(state)

    @property
    def num_actions(self) -> int:
        return self.space.num_actions

    @property
    def dim(self) -> int:
        return self.space.dim

    @property
    def bases(self) -> np.ndarray | None:
        """[d, S, A, S + 1] The P_i of a linear mixture, if the problem is known to be one."""
        return None

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The corners (low, high) between which the states' coordinates lie, if they are known."""
        canvas = self._canvas
        return None if canvas is None else (np.array(canvas.low), np.array(canvas.high))

    def _seen(self, state: State) -> Any:
        """The part of a state that a function of features is given."""
        return state

    def _with_seen(self, state: State, seen: Any) -> State:
        return seen

    def _with_function(self, features: Callable[[Any], Array]) -> "Env":
        """The same problem, with features that this function computes from what is `_seen`."""
        raise TypeError(
            f"with_features cannot change the space of {type(self).__name__}: build it with "
            "envs.from_functions, or give it another space yourself"
        )

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of a stack of problems; () for one problem."""
        return ()

    def constants(self) -> dict[str, Any]:
        """What `agents.make` may tell an agent, as far as it is known.

        The keys are `b_star`, `t_star`, `c_min`, `cost_scale` (the largest cost) and `dead_end`
        (a reachable state from which the goal may be out of reach).
        """
        return {}

    @property
    def _reference_as_built(self) -> Reference | None:
        """The reference, with the values that its methods read when the problem was built."""
        return self.reference

    def _names(self) -> Names | None:
        """What its file calls a finite problem's states and actions."""
        return None

    def _warn_if_inexact(self) -> None:  # noqa: B027
        """Warn if simulating this problem is known to differ from its definition."""

    def _sizes(self) -> dict[str, Any]:
        """The sizes that a result records."""
        return {"num_actions": self.num_actions, "dim": self.dim}


class Numbered(Env):
    """A problem with no table whose shape would show a stack, and so with its number in one."""

    _place: Array | None  # [] From `envs.stack`.

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return () if self._place is None else self._place.shape


def wander(env: Env, steps: int = 512) -> tuple[State, Array]:
    """The states and the costs of a short random walk, from which to judge a problem's scales."""
    walk = functools.partial(_wander, steps=steps)
    with tracing_as(trace(walk, env).key if has_own_code(env) else None):
        return walk(env)


@functools.partial(jax.jit, static_argnames="steps")
@usual_promotion
def _wander(env: Env, steps: int) -> tuple[State, Array]:
    def step(state: State, key: Array) -> tuple[State, tuple[State, Array]]:
        choosing, moving, restarting = jax.random.split(key, 3)
        action = jax.random.categorical(choosing, jnp.where(env.action_mask(state), 0, -jnp.inf))
        moved, cost, at_goal = env.step(moving, state, action.astype(jnp.int32))
        return select(at_goal, env.reset(restarting), moved), (state, cost)

    key = jax.random.key(0)
    return jax.lax.scan(step, env.reset(key), jax.random.split(key, steps))[1]
