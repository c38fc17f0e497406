"""What an agent may see of a problem with many goals. A state is {"state": ..., "goal": ...}."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import fields_of
from jaxssp._core._identity import built_in
from jaxssp._core._tree import pytree, static, take
from jaxssp.envs._spaces import FiniteSpace, FunctionSpace, Space, State


@pytree
class GoalSpace(FunctionSpace):
    """Features of a state and a goal together, and the test of whether one has reached the other.

    The moves and their costs are the same for every goal.
    """

    _goal_of: Partial | None = None  # Of what features see of a state. None for all of that.
    radius: Array | None = None  # [] None if a goal is reached only where it is met exactly.
    is_shared: bool = static(default=True)  # Agents may learn of one goal on the way to another.

    @classmethod
    def of(cls, features: FunctionSpace, **own: Any) -> Self:
        return cls(**fields_of(features) | own)

    @property
    def unshared(self) -> Self:
        """The same space, in which an agent takes a state and a goal for one ordinary state."""
        return dataclasses.replace(self, is_shared=False)

    def goal_of(self, state: State) -> Array:
        """The goal that lies just where `state` is, whichever goal the state has."""
        seen = self._input_of(state)["state"]
        return seen if self._goal_of is None else self._goal_of(seen)

    def is_reached(self, state: State) -> Array:
        """[] Whether `state` is at its goal."""
        return are_near(self.goal_of(state), state["goal"], self.radius)

    def knows(self, goal: Array) -> Array:
        """[] Whether there are features for `goal`."""
        return jnp.bool_(True)

    def state_shapes(self) -> State:
        """The shapes and the types of a state's arrays."""
        assert self._examples is not None
        return jax.eval_shape(lambda: take(self._examples(self), 0))  # type: ignore[misc]

    def _input_of(self, state: State) -> Any:
        return state if self._input is None else state | {"state": state["state"][self._input]}


@pytree
class ListedGoals(GoalSpace):
    """The space of a finite problem with many goals, each of which is one of its states."""

    base: FiniteSpace = dataclasses.field(kw_only=True)  # Of the states alone.
    goals: Array = dataclasses.field(kw_only=True)  # [G] int32, rising: drawn or held out.
    rows: Array = dataclasses.field(kw_only=True)  # [S] Each state's place in `goals`, or −1.
    is_joint: bool = static(default=False)  # If not, each goal has a copy of the base's features.

    def knows(self, goal: Array) -> Array:
        return self.rows[goal] >= 0

    def state_shapes(self) -> State:
        return dict.fromkeys(("state", "goal"), jax.ShapeDtypeStruct((), jnp.int32))

    def states_with(self, goal: Array) -> State:
        """[S] Every state, with that goal."""
        states = jnp.arange(self.base.num_states, dtype=jnp.int32)
        return {"state": states, "goal": jnp.full_like(states, goal)}


def are_near(first: Array, second: Array, radius: Array | None) -> Array:
    """[] Whether two goals are within `radius` of each other, or without one, equal."""
    if radius is None:
        return jnp.all(first == second)
    return jnp.sum((jnp.asarray(first, float) - jnp.asarray(second, float)) ** 2) <= radius**2


@built_in
def mask_of_state(space: Space, state: State) -> Array:
    return space.action_mask(state["state"])


@built_in
def copy_for_goal(base: FiniteSpace, rows: Array, goals: Array, state: State) -> Any:
    """The features of a state, in the copy of them that its goal has. Sparse ones stay so."""
    structure, row = base.structure, rows[state["goal"]]
    if structure.active is not None:
        indices, values = base.active(state["state"])
        indices += row * (base.dim // base.num_actions)
        return indices, values[0] if structure.is_binary else values
    own = base.compact(state["state"]).T
    copies = jnp.kron(jax.nn.one_hot(row, len(goals)), own)
    return copies if structure.kind == "dense" else copies[0]
