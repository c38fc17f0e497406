"""Ridge regression of cost plus next value on the features: one copy for every linear agent.

    Λ = λI + Σ φφᵀ,    w(V) = Λ⁻¹ Σ φ (c + V(s')),    width(φ) = ‖φ‖_{Λ⁻¹}

Statistics gather the sums, and `fit` freezes them into a regression. One-hot features make Λ
diagonal, and then both have a form in which nothing is as large as d².
"""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._numerics import Sum, fold, matmul, repeated_product, small_matmul
from jaxssp._tree import Scalar, pytree
from jaxssp.agents._base import Transition, require_finite
from jaxssp.agents._counts import Counts, Moves
from jaxssp.envs._base import FiniteSpace, Space, State

Backup = Callable[[Array], Array]


def statistics(space: Space, *, slots: int | None = None) -> "Statistics":
    """Empty statistics, in the form that suits `space`."""
    space = require_finite(space, "A linear agent")
    if space.table is None:
        return DiagonalRidge(Counts.empty(space, slots))
    return DenseRidge.empty(space)


def blank_fit(data: "Statistics", space: Space) -> "Fit":
    """Zeros in the shape of a fit, to stand in until the first plan."""
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(data.fit, space, 1.0))


def factorize(gram: Array, regularizer: Scalar) -> tuple[Array, Array]:
    """L and L⁻¹, where LLᵀ = Λ. Factoring afresh matters: rank-one updates drift in float32."""
    identity = jnp.eye(len(gram))
    factor = lax.linalg.cholesky(gram + regularizer * identity, symmetrize_input=False)
    return factor, lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)


def _clipped_minimum(q_values: Array, ceiling: Scalar) -> Array:
    """[min over the first axis], clipped to [0, ceiling]."""
    return jnp.clip(fold(jnp.minimum, q_values), 0, ceiling)


def by_coordinate(space: FiniteSpace) -> Array:
    """[d, A·S] The features, laid out so that a prediction is one matrix product."""
    assert space.table is not None
    return space.table.transpose(2, 1, 0).reshape(space.dim, -1)


@pytree
class DenseRidge:
    """The sums, with Σ φ kept for each next state so that a plan's cost does not grow with time."""

    gram: Sum  # [d, d] Σ φφᵀ
    costs: Sum  # [d] Σ φ c
    arrivals: Sum  # [S, d] Σ φ over the steps that led to each state.

    @classmethod
    def empty(cls, space: FiniteSpace) -> Self:
        dim = space.dim
        return cls(Sum.zeros(dim, dim), Sum.zeros(dim), Sum.zeros(space.num_states, dim))

    def add(self, space: FiniteSpace, step: Transition) -> "DenseRidge":
        assert space.table is not None
        phi = space.table[step.state, step.action]
        return DenseRidge(
            gram=self.gram.add(phi[:, None] * phi, step.valid),
            costs=self.costs.add(phi * step.cost, step.valid),
            arrivals=self.arrivals.add_at(step.next_state, phi, step.valid),  # Drops the goal.
        )

    def status(self) -> Array:
        return jnp.int32(0)

    def fit(self, space: FiniteSpace, regularizer: Scalar) -> "DenseFit":
        factor, whiten = factorize(self.gram.value, regularizer)
        inverse = small_matmul(whiten.T, whiten)
        squares = fold(jnp.add, jnp.square(matmul(whiten, by_coordinate(space))))
        return DenseFit(
            root=factor.T,
            whiten=whiten,
            offset=matmul(inverse, self.costs.value),
            gain=small_matmul(inverse, self.arrivals.value.T),
            widths=jnp.sqrt(squares).reshape(space.num_actions, -1),
        )


@pytree
class DenseFit:
    """The regression w(V) = offset + gain V. Its parameters are the weights w."""

    root: Array  # [d, d] Lᵀ
    whiten: Array  # [d, d] L⁻¹
    offset: Array  # [d]
    gain: Array  # [d, S]
    widths: Array  # [A, S]

    def constant(self, value: Scalar) -> Array:
        """The parameters for a V that equals `value` everywhere but at the goal."""
        return self.offset + value * fold(jnp.add, self.gain.T)

    def backup(self, space: FiniteSpace, bonus: Scalar, ceiling: Scalar) -> Backup:
        """The map from parameters to those for V = [min_a φᵀw − bonus · width]_[0, ceiling]."""
        features, propagate = by_coordinate(space), repeated_product(self.gain)
        bonuses = jnp.where(space.mask.T, bonus * self.widths, -jnp.inf)

        def step(weights: Array) -> Array:
            q_values = matmul(weights, features).reshape(bonuses.shape) - bonuses
            return self.offset + propagate(_clipped_minimum(q_values, ceiling))

        return step

    def predict(self, space: FiniteSpace, weights: Array, state: State) -> Array:
        """[A] φ(state, ·)ᵀw."""
        assert space.table is not None
        return fold(jnp.add, (space.table[state] * weights).T)

    def width(self, space: FiniteSpace, state: State) -> Array:
        """[A] ‖φ(state, ·)‖_{Λ⁻¹}."""
        return self.widths[:, state]

    def distance(self, weights: Array, others: Array | None) -> Array:
        """‖w − w'‖_Λ between two parameter vectors; None stands for w' = 0."""
        difference = weights if others is None else weights - others
        return jnp.sqrt(fold(jnp.add, fold(jnp.add, (self.root * difference).T) ** 2))

    def is_finite(self) -> Array:
        return jnp.isfinite(self.offset).all()


@pytree
class DiagonalRidge:
    """The sums for one-hot features, which are counts."""

    counts: Counts

    def add(self, space: FiniteSpace, step: Transition) -> "DiagonalRidge":
        return DiagonalRidge(self.counts.add(step))

    def status(self) -> Array:
        return self.counts.status()

    def fit(self, space: FiniteSpace, regularizer: Scalar) -> "DiagonalFit":
        diagonal = self.counts.visits.astype(float) + regularizer
        return DiagonalFit(
            self.counts.costs.value / diagonal, self.counts.moves(diagonal), lax.rsqrt(diagonal)
        )


@pytree
class DiagonalFit:
    """`DenseFit` for one-hot features. Its parameters are V itself, which is smaller than w."""

    costs: Array  # [A, S]
    moves: Moves  # [K, A, S]
    widths: Array  # [A, S]

    def constant(self, value: Scalar) -> Array:
        return jnp.full_like(self.costs[0], value)

    def backup(self, space: FiniteSpace, bonus: Scalar, ceiling: Scalar) -> Backup:
        costs = jnp.where(space.mask.T, self.costs - bonus * self.widths, jnp.inf)
        return lambda values: _clipped_minimum(costs + self.moves.mean(values), ceiling)

    def predict(self, space: FiniteSpace, values: Array, state: State) -> Array:
        return self.costs[:, state] + self.moves.of(state).mean(values)

    def width(self, space: FiniteSpace, state: State) -> Array:
        return self.widths[:, state]

    def distance(self, values: Array, others: Array | None) -> Array:
        if others is None:
            return jnp.linalg.norm((self.costs + self.moves.mean(values)) / self.widths)
        return jnp.linalg.norm(self.moves.mean(values - others) / self.widths)

    def is_finite(self) -> Array:
        return jnp.isfinite(self.costs).all()


Statistics = Any
"""Any of the `*Ridge` classes. They share their methods."""

Fit = Any
"""Any of the `*Fit` classes. They share their methods."""
