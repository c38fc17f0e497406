"""Visit counts of a finite problem."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import Sum, fold
from jaxssp._core._status import Status
from jaxssp._core._tree import pytree
from jaxssp.agents._base import Transition
from jaxssp.envs._spaces import FiniteSpace


@pytree
class Slots:
    """The next states that each pair has led to, in K slots a pair. The goal needs none.

    With a slot for every state, slot k is kept for state k, so that planning needs no gather.
    """

    successors: Array | None  # [K, A, S] int32, or None if slot k is state k.
    overflowed: Array  # [] bool
    goal: Array | None = None  # [] int32: see `Counts.toward`.

    @staticmethod
    def shape(space: FiniteSpace, slots: int | None) -> tuple[int, int, int]:
        size = min(space.max_successors if slots is None else slots, space.num_states)
        return size, space.num_actions, space.num_states

    @classmethod
    def empty(cls, space: FiniteSpace, slots: int | None) -> Self:
        shape = cls.shape(space, slots)
        successors = None if shape[0] == space.num_states else jnp.zeros(shape, jnp.int32)
        return cls(successors, jnp.bool_(False))

    def taking(self, step: Transition, arrivals: Array) -> tuple["Slots", Array]:
        """Give the step's next state a slot, and return the new `Slots` and that slot's index.

        The index is K, which is out of range, for the goal, for padding, and if the pair's slots
        are full. A slot is free where `arrivals` [K, A, S] is 0.
        """
        pair = (step.action, step.state)
        moved = step.valid & (~step.at_goal | (self.goal is not None))
        none = len(arrivals)
        if self.successors is None:
            return self, jnp.where(moved, step.next_state, none)
        # Slots fill from the front, so the first that fits is the match if there is one.
        fits = (self.successors[:, *pair] == step.next_state) | (arrivals[:, *pair] == 0)
        slot = jnp.where(moved & fits.any(), fits.argmax(), none)
        successors = self.successors.at[slot, *pair].set(step.next_state, mode="drop")
        return Slots(successors, self.overflowed | (moved & ~fits.any()), self.goal), slot

    def short_of_goal(self, arrivals: Array) -> Array:
        """`arrivals` [K, ...], without those at the state that is the goal for now."""
        if self.goal is None:
            return arrivals
        if self.successors is None:
            return arrivals.at[self.goal].set(0, wrap_negative_indices=False, mode="drop")
        return jnp.where(self.successors == self.goal, 0, arrivals)

    def status(self) -> Array:
        return Status.SLOTS_FULL.when(self.overflowed)


@pytree
class Counts:
    """What each pair of a finite problem has cost, and where it has led."""

    visits: Array  # [A, S] int32
    costs: Sum  # [A, S]
    arrivals: Array  # [K, A, S] int32: how often each slot's state came next. The rest is the goal.
    slots: Slots

    @classmethod
    def empty(cls, space: FiniteSpace, slots: int | None = None) -> Self:
        """Zero counts, with room for `slots` next states a pair; by default, enough.

        If there is room for all S states, slot k is state k.
        """
        arrivals = jnp.zeros(Slots.shape(space, slots), jnp.int32)
        visits = jnp.zeros(arrivals.shape[1:], jnp.int32)
        return cls(visits, Sum.zeros(*visits.shape), arrivals, Slots.empty(space, slots))

    def add(self, step: Transition) -> "Counts":
        """Count a step. If the step is not `valid`, the counts stay exactly as they are."""
        pair = step.action, step.state
        slots, slot = self.slots.taking(step, self.arrivals)
        return Counts(
            visits=self.visits.at[pair].add(step.valid.astype(jnp.int32)),
            costs=self.costs.add_at(pair, step.cost, step.valid),
            arrivals=self.arrivals.at[slot, *pair].add(1, mode="drop"),
            slots=slots,
        )

    def status(self) -> Array:
        """[] `Status.SLOTS_FULL` once a next state has found no slot."""
        return self.slots.status()

    def toward(self, goal: Array) -> "Counts":
        """The same counts, on a problem whose goal is one of its states, and may change.

        From then on a step to the goal is counted by its `next_state`, like any other. `moves`
        takes every step that ever led to `goal` for an end.
        """
        return dataclasses.replace(self, slots=dataclasses.replace(self.slots, goal=goal))

    def moves(self, divisor: Array) -> "Moves":
        """The counts as probabilities, with `divisor` [A, S] in place of the visits."""
        return Moves(self.slots.successors, self.slots.short_of_goal(self.arrivals) / divisor)


@pytree
class Moves:
    """Estimated transitions. Whatever a pair's probabilities lack goes to the goal."""

    successors: Array | None  # [K, ...] int32, or None if slot k is state k.
    probabilities: Array  # [K, ...]

    def of(self, state: Array) -> "Moves":
        """The moves of one state, as [K, A]."""
        return jax.tree.map(lambda table: table[..., state], self)

    def _reached(self, values: Array) -> Array:
        if self.successors is None:
            return jnp.expand_dims(values, range(1, self.probabilities.ndim))
        return values[self.successors]

    def mean(self, values: Array) -> Array:
        """E[V(s')] for each pair, from `values` [S]."""
        return fold(jnp.add, self.probabilities * self._reached(values))

    def mean_and_variance(self, values: Array) -> tuple[Array, Array]:
        """The mean and variance of V(s') for each pair, from `values` [S].

        The variance is computed as a sum of squares, so nothing cancels.
        """
        mean = self.mean(values)
        to_goal = jnp.maximum(1 - fold(jnp.add, self.probabilities), 0)
        spread = fold(jnp.add, self.probabilities * (self._reached(values) - mean) ** 2)
        return mean, spread + to_goal * mean**2
