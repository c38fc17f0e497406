"""The stored steps of an agent with a network."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._tree import pytree
from jaxssp.agents._base import Transition, look_alike
from jaxssp.agents._neural._inputs import Spread, input_of, input_size
from jaxssp.agents.blocks import once, select
from jaxssp.envs._spaces import Space

BLOCK = 16  # Rows. The capacity is a whole number of blocks.
_DEFAULT_ROWS = 2**12, 2**16  # The least and the most.
_DEFAULT_NUMBERS = 2**24
_MAX_NUMBERS = 2**30
_NO_STEP, _STEP, _STEP_TO_GOAL = 0, 1, 2


@pytree
class Rows:
    """States, each with the step that was taken there, if any. It led to the following row."""

    inputs: Array  # [..., k]
    masks: Array  # [..., A] bool
    actions: Array  # [...] int32
    costs: Array  # [...]
    kinds: Array  # [...] int8

    @property
    def is_step(self) -> Array:
        return self.kinds != _NO_STEP

    @property
    def at_goal(self) -> Array:
        return self.kinds == _STEP_TO_GOAL


@pytree
class History:
    """A ring of the latest rows. Each state is kept once, as a step's start and the last's end."""

    rows: Rows  # [capacity]
    end: Array  # [] int32: the row of the latest step's next state.
    filled: Array  # [] int32: the rows that have been written before `end`.
    is_open: Array  # [] bool: the latest step did not reach the goal.
    reached: Array  # [k] A copy of the input in row `end`.
    spread: Spread  # Of the inputs of all steps, stored or not.

    @classmethod
    def empty(cls, space: Space, buffer_size: int | None) -> Self:
        size, capacity = input_size(space), capacity_for(space, buffer_size)
        rows = Rows(
            inputs=jnp.zeros((capacity, size)),
            masks=jnp.ones((capacity, space.num_actions), bool),
            actions=jnp.zeros(capacity, jnp.int32),
            costs=jnp.zeros(capacity),
            kinds=jnp.zeros(capacity, jnp.int8),
        )
        zero = jnp.int32(0)
        return cls(rows, zero, zero, jnp.bool_(False), jnp.zeros(size), Spread.empty(size))

    @property
    def capacity(self) -> int:
        return len(self.rows.costs)

    def add(self, space: Space, step: Transition) -> "History":
        """Store a step. After an episode that was cut short, its last state keeps its own row."""
        here = input_of(space, step.state)
        there = jnp.where(step.at_goal, 0, input_of(space, step.next_state))
        advance = once(1 + jnp.int32(self.is_open & ~look_alike(self.reached, here)))
        places = (self.end + advance + jnp.arange(-1, 1, dtype=jnp.int32)) % self.capacity
        masks = jnp.stack([space.action_mask(step.state), space.action_mask(step.next_state)])
        kind = jnp.where(step.at_goal, _STEP_TO_GOAL, _STEP)

        def written(table: Array, pair: Array) -> Array:
            kept = jnp.where(step.valid, places, self.capacity)
            return table.at[kept].set(pair.astype(table.dtype), mode="drop")

        rows = Rows(
            inputs=written(self.rows.inputs, jnp.stack([here, there])),
            masks=written(self.rows.masks, masks | ~masks.any(axis=1, keepdims=True)),
            actions=written(self.rows.actions, jnp.array([step.action, 0])),
            costs=written(self.rows.costs, jnp.array([step.cost, 0])),
            kinds=written(self.rows.kinds, jnp.array([kind, _NO_STEP])),
        )
        after = places[1], jnp.minimum(self.filled + advance, self.capacity), ~step.at_goal, there
        before = self.end, self.filled, self.is_open, self.reached
        return History(rows, *select(step.valid, after, before), self.spread.add(here, step.valid))

    def stretches(self, starts: Array, length: int) -> Rows:
        """[length + 1, n] The rows from each of `starts` [n] on: `length` steps and their end."""
        places = (starts + jnp.arange(length + 1)[:, None]) % self.capacity
        return Rows(*(table[places] for table in vars(self.rows).values()))


def capacity_for(space: Space, buffer_size: int | None) -> int:
    """The rows of a history. Raises ValueError if they would take over 4 GB in float32."""
    size, (least, most) = input_size(space), _DEFAULT_ROWS
    rows = buffer_size or min(max(_DEFAULT_NUMBERS // size, least), most)
    if rows * size > _MAX_NUMBERS:
        raise ValueError(
            f"{rows:,} stored steps of {size:,} inputs are over the limit of {_MAX_NUMBERS:,} "
            "numbers: lower buffer_size, or use fewer features"
        )
    return -(-rows // BLOCK) * BLOCK
