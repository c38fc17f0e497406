"""The regression with Σ φ kept for each next state, so that plans never get slower."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import Sum, fold, matmul, repeated_product
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._base import Transition
from jaxssp.agents.blocks._regression import Regression
from jaxssp.agents.blocks._ridge.base import (
    Backup,
    Bonus,
    Ridge,
    WeightFit,
    bonuses_for,
    clipped_minimum,
    unclipped_greedy,
    with_cost,
)
from jaxssp.envs._spaces import FiniteSpace, State


@pytree
class DenseFit(WeightFit):
    """w(V) = w(0) + gain V."""

    gain: Array  # [d, S]
    widths: Array  # [A, S]

    def constant(self, value: Scalar) -> Array:
        return self.estimate.weights + value * fold(jnp.add, self.gain, axis=1)

    def width(self, space: FiniteSpace, state: State) -> Array:
        return self.widths[:, state]


@pytree
class DenseRidge(Ridge):
    regression: Regression  # Of the costs.
    arrivals: Sum  # [S, d] Σ ω φ over the steps that led to each state.
    goal: Array | None = None

    @classmethod
    def empty(cls, space: Any) -> Self:
        regression = Regression.empty(space.dim, blocks=space.structure.blocks)
        return cls(regression, Sum.zeros(space.num_states, space.dim))

    def add(self, space: FiniteSpace, step: Transition, weight: Scalar = 1.0) -> "DenseRidge":
        regression, phi = with_cost(self.regression, space, step, weight)
        arrivals = self.arrivals.add_at(step.next_state, phi, step.valid)  # State S is dropped.
        return DenseRidge(regression, arrivals, self.goal)

    def toward(self, goal: Array) -> "DenseRidge":
        return DenseRidge(self.regression, self.arrivals, goal)

    def fit(self, space: Any, regularizer: Scalar) -> DenseFit:
        estimate = self.regression.solve(regularizer)
        widths = space.structure.widths(estimate.whiten, space.compact_table())
        return DenseFit(estimate, estimate.solve(self.short_of_goal(self.arrivals.value).T), widths)

    def _regress(self, fit: DenseFit, values: Array) -> Array:
        return matmul(fit.gain, values)

    def backup(self, space: Any, fit: DenseFit, bonus: Bonus, ceiling: Scalar) -> Backup:
        structure, features = space.structure, space.compact_table()
        propagate = repeated_product(fit.gain)
        bonuses = jnp.where(space.mask.T, bonuses_for(bonus, fit.widths), -jnp.inf)

        def q_values(weights: Array) -> Array:
            return structure.predictions(weights, features) - bonuses

        def values(weights: Array) -> Array:
            return clipped_minimum(q_values(weights), ceiling)

        def apply(weights: Array) -> Array:
            return fit.estimate.weights + propagate(values(weights))

        def linearize(weights: Array) -> tuple[Array, Array]:
            slopes = structure.chosen(features, unclipped_greedy(q_values(weights), ceiling))
            return apply(weights), matmul(fit.gain, slopes.T)

        return Backup(apply, values, linearize)
