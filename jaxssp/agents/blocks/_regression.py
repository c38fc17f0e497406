"""Weighted ridge regression on any feature vectors and targets, with no notion of a state."""

from collections.abc import Callable
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._linalg import cholesky_and_inverse
from jaxssp._core._numerics import Sum, fold, matmul, normal, small_matmul
from jaxssp._core._tree import Scalar, pytree


def checked_weight(weight: Scalar) -> Scalar:
    """Return a sample's scalar `weight`. A negative one is refused, or as a JAX array made NaN."""
    chex.assert_rank(weight, 0)
    if isinstance(weight, jax.Array):
        return jnp.where(weight >= 0, weight, jnp.nan).astype(float)
    if not weight >= 0:
        raise ValueError(f"weight must be at least 0, not {weight}")
    return float(weight)


@pytree
class Estimate:
    """A solved `Regression`: its weights, and the factor of Λ = LLᵀ.

    Its methods take whole vectors φ, also where Λ is kept in blocks.
    """

    root: Array  # [d, d] Lᵀ, or its blocks [blocks, k, k].
    whiten: Array  # Likewise L⁻¹.
    weights: Array  # [d, ...] ŵ, for each target.

    def predict(self, phi: Array) -> Array:
        """[...] φᵀŵ, for each target."""
        return fold(jnp.add, (self.weights.T * phi).T)

    def width(self, phi: Array) -> Array:
        """[] ‖φ‖_{Λ⁻¹}."""
        return _length(self.whiten, phi)

    def norm(self, vector: Array) -> Array:
        """[] ‖vector‖_Λ."""
        return _length(self.root, vector)

    def solve(self, sums: Array) -> Array:
        """[d, ...] Λ⁻¹ `sums`."""
        return _solved(self.whiten, sums)

    def noise(self, key: Array) -> Array:
        """[d] A draw of N(0, Λ⁻¹)."""
        draws = normal(key, len(self.weights))
        return _by_block(lambda whiten, x: matmul(x, whiten), self.whiten, draws)

    def is_finite(self) -> Array:
        """[] False if Λ could not be factored, or a target was not finite."""
        return jnp.isfinite(self.weights).all()


@pytree
class Regression:
    """The sums of a weighted ridge regression. They are compensated, so float32 does not drift.

        Λ = λI + Σ ω φφᵀ,    ŵ = Λ⁻¹ Σ ω φ y

    >>> sums = Regression.empty(1).add(jnp.ones(1), 2.0).add(jnp.ones(1), 6.0, weight=2.0)
    >>> sums.solve(regularizer=1.0).weights.tolist()
    [3.5]
    """

    gram: Sum  # [d, d] Σ ω φφᵀ, or its blocks [blocks, k, k].
    targets: Sum  # [d, ...] Σ ω φ y

    @classmethod
    def empty(cls, dim: int, *, targets: int | None = None, blocks: int | None = None) -> Self:
        """No data yet.

        Args:
            dim: d.
            targets: If given, each y is a vector of this length. They share one Λ.
            blocks: If given, each φ is zero outside one of this many equal blocks. Λ is then
                stored and factored in blocks.
        """
        if blocks is not None and dim % blocks:
            raise ValueError(f"{dim} features do not divide into {blocks} equal blocks")
        gram = (dim, dim) if blocks is None else (blocks, dim // blocks, dim // blocks)
        return cls(Sum.zeros(*gram), Sum.zeros(dim) if targets is None else Sum.zeros(dim, targets))

    def add(
        self,
        phi: Array,
        target: Scalar,
        *,
        weight: Scalar = 1.0,
        block: Scalar | None = None,
        valid: Any = True,
    ) -> "Regression":
        """Add a sample, if it is `valid`; otherwise change no bit.

        Args:
            phi: [d], or with blocks the [k] features in `block`.
            target: y.
            weight: ω, at least 0.
            block: The number of φ's block, where Λ is kept in blocks.
            valid: [] bool.
        """
        gram, phi, target = self.gram.value, jnp.asarray(phi), jnp.asarray(target)
        if (block is None) != (gram.ndim == 2):
            raise ValueError("pass block= if, and only if, the regression was made with blocks=")
        chex.assert_shape([phi, target], [gram.shape[-1:], self.targets.value.shape[1:]])
        weighted = checked_weight(weight) * phi
        square = weighted[:, None] * phi
        if block is None:
            return Regression(
                self.gram.add(square, valid), self.targets.add(_outer(weighted, target), valid)
            )
        is_own = (jnp.arange(len(gram)) == block) & valid
        is_in_block = jnp.repeat(is_own, len(phi)).reshape(-1, *[1] * target.ndim)
        return Regression(
            self.gram.add_at(block, square, valid),
            self.targets.add(_outer(jnp.tile(weighted, len(gram)), target), is_in_block),
        )

    def solve(self, regularizer: Scalar) -> Estimate:
        """The fit with λ = `regularizer`. Λ is factored afresh: rank-one updates would drift."""
        gram = self.gram.value
        factorize = cholesky_and_inverse if gram.ndim == 2 else jax.vmap(cholesky_and_inverse)
        factor, whiten = factorize(gram + regularizer * jnp.eye(gram.shape[-1]))
        return Estimate(factor.mT, whiten, _solved(whiten, self.targets.value))


def _outer(phi: Array, target: Array) -> Array:
    return phi[:, None] * target if target.ndim else phi * target


def _by_block(function: Callable[[Array, Array], Array], matrix: Array, x: Array) -> Array:
    """`function(matrix, x)`. A matrix in blocks applies each block to its own rows of x."""
    if matrix.ndim == 2:
        return function(matrix, x)
    return jax.vmap(function)(matrix, x.reshape(*matrix.shape[:2], *x.shape[1:])).reshape(x.shape)


def _length(matrix: Array, vector: Array) -> Array:
    """‖matrix @ vector‖"""
    image = _by_block(lambda rows, x: fold(jnp.add, rows * x, axis=1), matrix, jnp.asarray(vector))
    return jnp.sqrt(fold(jnp.add, image**2))


def _solved(whiten: Array, sums: Array) -> Array:
    """Λ⁻¹ `sums`, in two steps.

    Where features repeat a column, Λ⁻¹ has entries near 1 that must cancel against sums of size t.
    Forming it would let their rounding outgrow the bonus.
    """

    def solve(whiten: Array, columns: Array) -> Array:
        return small_matmul(whiten.T, small_matmul(whiten, columns))

    return _by_block(solve, whiten, sums.reshape(len(sums), -1)).reshape(sums.shape)
