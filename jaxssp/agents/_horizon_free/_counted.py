"""The confidence set of a small finite problem, from counts. A pair is numbered a·S + s."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import small_matmul
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._horizon_free._confidence_set import (
    ConfidenceSet,
    Constraints,
    choose_directions,
    clipped_values,
    evenly_spread,
    information,
)
from jaxssp.agents.blocks import Counts, fold, matmul
from jaxssp.envs._spaces import FiniteSpace


@pytree
class _Terms:
    values: Array  # [n, S] V
    greedy: Array  # [n, A, S] ∂V(s)/∂Q(s, a)
    surplus: Array  # [n, pairs] φᵀw − c
    residuals: Array  # [n, pairs] Σ e over the visits to each pair.


@pytree
class CountedSet(ConfidenceSet):
    """The set from visit counts, so plans do not slow with time. Each pair needs a fixed cost."""

    features: Array  # [d, pairs] Zero for unavailable actions.
    mask: Array  # [A, S]
    moves: Array  # [S, pairs] Counts of the next states but the goal.
    moves_by_pair: Array  # [pairs, S] `moves` transposed, once, outside the search's loop.
    visits: Array  # [pairs]
    costs: Array  # [pairs]
    tests: Array  # [pairs, directions] x
    squared_tests: Array  # [pairs, directions] x²

    @classmethod
    def of(
        cls, space: FiniteSpace, history: Counts, pairs: int, unit: Scalar, floor: Scalar
    ) -> Self:
        """The set for `history`, with directions Λ⁻¹φ for `pairs` evenly spread state-action pairs.

        Costs are raised to `floor`, and then divided by `unit`.
        """
        table = jax.vmap(space.features)(jnp.arange(space.num_states))
        features = jnp.where(space.mask.T, table.T, 0).reshape(space.dim, -1)
        visits = history.visits.ravel().astype(float)
        moves = history.arrivals.reshape(space.num_states, -1).astype(float)
        chosen = evenly_spread(pairs, len(visits))
        weighted = features * visits
        directions = choose_directions(
            matmul(weighted, features.T),
            jnp.vstack([features.T[chosen], weighted.sum(axis=1)]),
            lambda directions: jnp.abs(matmul(directions, features)).max(axis=1),
            jnp.abs(features).max(),
            unseen=0.0,
        )
        tests = jnp.clip(matmul(features.T, directions.T), -1, 1)
        return cls(
            directions=directions,
            steps=visits.sum(),
            features=features,
            mask=space.mask.T,
            moves=moves,
            moves_by_pair=moves.T,
            visits=visits,
            costs=jnp.maximum(history.costs.value.ravel() / jnp.maximum(visits, 1), floor) / unit,
            tests=tests,
            squared_tests=tests**2,
        )

    def _sums(self, weights: Array) -> tuple[Array, Array, _Terms]:
        predictions = matmul(weights, self.features)
        q_values = jnp.where(self.mask, predictions.reshape(-1, *self.mask.shape), jnp.inf)
        values, greedy = clipped_values(q_values, self.bound)
        surplus = predictions - self.costs
        following, squares = jnp.split(small_matmul(jnp.vstack([values, values**2]), self.moves), 2)
        first = self.visits * surplus - following
        second = jnp.maximum(surplus * (first - following) + squares, 0)
        terms = _Terms(values, greedy, surplus, first)
        return small_matmul(first, self.tests), small_matmul(second, self.squared_tests), terms

    def _gradient(self, terms: _Terms, directions: Array, linear: Array, quadratic: Array) -> Array:
        x = jnp.clip(matmul(directions, self.features), -1, 1)
        linear, quadratic = linear * x, quadratic * x**2
        sums = small_matmul(
            jnp.vstack([linear + quadratic * terms.surplus, quadratic]), self.moves_by_pair
        )
        by_state = terms.values * sums[len(x) :] - sums[: len(x)]
        by_pair = linear * self.visits + quadratic * terms.residuals
        by_pair += (terms.greedy * by_state[:, None]).reshape(by_pair.shape)
        return matmul(by_pair, self.features.T)

    def total_slopes(self, at: Constraints) -> Array:
        by_action = self.features.reshape(-1, *self.mask.shape) * at.terms.greedy
        value_slopes = fold(jnp.add, by_action, axis=1)
        return small_matmul(
            self.visits * self.features - small_matmul(value_slopes, self.moves), self.tests
        )

    def widest(self, basis: Array) -> Array:
        whitened = matmul(basis, self.features)
        return whitened[:, jnp.argmax(fold(jnp.add, whitened**2))]

    def statistics(self) -> Array:
        return 1 + matmul(information(matmul(self.directions, self.features)), self.visits)
