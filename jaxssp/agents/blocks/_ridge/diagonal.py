"""The regression for one-hot features: Λ is diagonal, and the sums are counts."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._numerics import Sum
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._base import Transition
from jaxssp.agents.blocks._counts import Moves, Slots
from jaxssp.agents.blocks._regression import checked_weight
from jaxssp.agents.blocks._ridge.base import Backup, Bonus, Fit, Ridge, bonuses_for, clipped_minimum
from jaxssp.envs._spaces import FiniteSpace, State


@pytree
class DiagonalFit(Fit):
    """Its parameters are V itself, which is A times smaller than w."""

    costs: Array  # [A, S]
    moves: Moves  # [K, A, S]
    widths: Array  # [A, S]

    def constant(self, value: Scalar) -> Array:
        return jnp.full_like(self.costs[0], value)

    def weights(self, parameters: Array) -> Array:
        return (self.costs + self.moves.mean(parameters)).T.ravel()

    def predict(self, space: FiniteSpace, parameters: Array, state: State) -> Array:
        return self.costs[:, state] + self.moves.of(state).mean(parameters)

    def linear(self, space: FiniteSpace, weights: Array, state: State) -> Array:
        return weights.reshape(space.mask.shape)[state]

    def width(self, space: FiniteSpace, state: State) -> Array:
        return self.widths[:, state]

    def width_of(self, phi: Array) -> Array:
        return jnp.linalg.norm(phi * self.widths.T.ravel())

    def distance(self, parameters: Array, others: Array | None) -> Array:
        if others is None:
            return jnp.linalg.norm((self.costs + self.moves.mean(parameters)) / self.widths)
        return jnp.linalg.norm(self.moves.mean(parameters - others) / self.widths)

    def perturbed(self, key: Array, scale: Scalar) -> "DiagonalFit":
        noise = jax.random.normal(key, self.costs.shape, jnp.float32) * self.widths
        return DiagonalFit(self.costs + scale * noise, self.moves, self.widths)

    def is_finite(self) -> Array:
        return jnp.isfinite(self.costs).all()


@pytree
class DiagonalRidge(Ridge):
    """As `Counts`, but each step counts for its weight."""

    visits: Sum  # [A, S] Σ ω
    costs: Sum  # [A, S] Σ ω c
    arrivals: Sum  # [K, A, S] Σ ω over the steps that led to each slot's state.
    slots: Slots

    @classmethod
    def empty(cls, space: FiniteSpace, slots: int | None) -> Self:
        size, *pairs = Slots.shape(space, slots)
        zeros = Sum.zeros(*pairs)
        return cls(zeros, zeros, Sum.zeros(size, *pairs), Slots.empty(space, slots))

    def add(self, space: FiniteSpace, step: Transition, weight: Scalar = 1.0) -> "DiagonalRidge":
        pair, weight = (step.action, step.state), checked_weight(weight)
        slots, slot = self.slots.taking(step, self.arrivals.value)
        return DiagonalRidge(
            self.visits.add_at(pair, weight, step.valid),
            self.costs.add_at(pair, weight * step.cost, step.valid),
            self.arrivals.add_at((slot, *pair), weight, step.valid),
            slots,
        )

    @property
    def goal(self) -> Array | None:  # type: ignore[override]
        return self.slots.goal

    def toward(self, goal: Array) -> "DiagonalRidge":
        return dataclasses.replace(self, slots=dataclasses.replace(self.slots, goal=goal))

    def status(self) -> Array:
        return self.slots.status()

    def fit(self, space: FiniteSpace | None, regularizer: Scalar) -> DiagonalFit:
        diagonal = self.visits.value + regularizer
        arrivals = self.slots.short_of_goal(self.arrivals.value)
        moves = Moves(self.slots.successors, arrivals / diagonal)
        return DiagonalFit(self.costs.value / diagonal, moves, lax.rsqrt(diagonal))

    def _regress(self, fit: DiagonalFit, values: Array) -> Array:
        return fit.moves.mean(values).T.ravel()

    def backup(self, space: FiniteSpace, fit: DiagonalFit, bonus: Bonus, ceiling: Scalar) -> Backup:
        costs = jnp.where(space.mask.T, fit.costs - bonuses_for(bonus, fit.widths), jnp.inf)

        def apply(values: Array) -> Array:
            return clipped_minimum(costs + fit.moves.mean(values), ceiling)

        return Backup(apply, apply)
