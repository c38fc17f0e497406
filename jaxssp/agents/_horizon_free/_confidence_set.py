"""The clipped, variance-aware confidence set of the horizon-free algorithm.

With V(s) = [min_a φ(s, a)ᵀw]_[0, 2B] and residuals e_i = φ_iᵀw − c_i − V(s'_i), the set Ω(w, B)
holds w when ‖w‖ ≤ radius and, for every direction u, with x_i = [φ_iᵀu]_[−1, 1],

    |Σ x_i e_i| ≤ √(ι Σ x_i² e_i²) + Bι.

The weights stand on both sides, so the set is not convex. The sums come from `_counted` or from
`_sampled`, and both are exact.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import small_matmul
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents.blocks import eigh, fold

_DIRECTION_SCALES = (1.0, 4.0, 16.0)
_TIE_BREAK = 2**-10


def num_directions(dim: int, pairs: int) -> int:
    return len(_DIRECTION_SCALES) * (pairs + 2 * dim + 1)


def evenly_spread(count: int, size: Any) -> Array:
    """[count] Indices from 0 to `size` − 1, at even distances."""
    numbers, gaps = jnp.arange(count, dtype=jnp.int32), max(count - 1, 1)
    whole, rest = divmod(jnp.maximum(size - 1, 0), gaps)
    return numbers * whole + numbers * rest // gaps


def choose_directions(
    gram: Array, targets: Array, reach: Callable[[Array], Array], size: Array, unseen: float
) -> Array:
    """[directions, d] The finite set of u that stands in for the theorem's net.

    It holds Λ⁻¹φ for each of `targets`, Λ's eigenvectors, and the axes. Each is scaled so that the
    largest |φᵀu| is 1, 4 and 16: from no clipping to nearly a sign.

    Args:
        gram: [d, d] Σ φφᵀ
        targets: [n, d]
        reach: The largest |φᵀu| for each of a batch of u.
        size: The largest coordinate of a feature.
        unseen: 0 drops a direction that no feature sees, and 1 keeps it for features yet to come.
    """
    # Equal eigenvalues, as at the start of a run, would leave their vectors to rounding.
    dim = len(gram)
    eigenvalues, basis = eigh(gram + jnp.diag(_TIE_BREAK * size**2 * (jnp.arange(dim) + 1) / dim))
    basis *= jnp.sign(basis[jnp.abs(basis).argmax(axis=0), jnp.arange(dim)])
    solved = small_matmul(small_matmul(targets, basis) / (jnp.maximum(eigenvalues, 0) + 1), basis.T)
    directions = jnp.vstack([solved, basis.T, jnp.eye(dim)])
    largest = reach(directions)[:, None]
    typical = jnp.abs(directions).max(1, keepdims=True) * size
    # A direction that no feature sees would be scaled up from rounding error.
    seen = largest > 1e-5 * typical
    directions *= jnp.where(seen, 1, unseen) / jnp.where(seen, largest, typical + (typical == 0))
    return jnp.vstack([scale * directions for scale in _DIRECTION_SCALES])


def information(projections: Array) -> Array:
    """Return clip(φᵀu, −1, 1) · φᵀu for each φᵀu in `projections`: one step's term of Φ(u).

    The clipped factor is the x of the confidence set, so a term grows only linearly past |φᵀu| = 1.
    """
    return jnp.clip(projections, -1, 1) * projections


def clipped_values(q_values: Array, bound: Array) -> tuple[Array, Array]:
    """V [n, states] and ∂V/∂Q [n, A, states], from Q [n, A, states]."""
    least = fold(jnp.minimum, q_values, axis=1)
    greedy = (q_values == least[:, None]) & ((least > 0) & (least < 2 * bound))[:, None]
    ties = jnp.maximum(fold(jnp.add, greedy.astype(float), axis=1), 1)
    return jnp.clip(least, 0, 2 * bound), greedy / ties[:, None]


@pytree
class Constraints:
    """The constraints at n points."""

    total: Array  # [n, directions] Σ x e
    root: Array  # [n, directions] √(ι Σ x²e²)
    allowed: Array  # [n, directions] The right-hand side.
    terms: Any  # Intermediate results, which the set reuses for its derivatives.

    @property
    def constraint_ratios(self) -> Array:
        """[n, directions] Each left-hand side as a share of its right-hand side."""
        return jnp.abs(self.total) / self.allowed


@pytree
class ConfidenceSet(abc.ABC):
    """Ω(·, B), in units of the cost scale. Methods take a batch of n weight vectors, as [n, d]."""

    directions: Array  # [directions, d] u
    steps: Array  # [] t
    _: dataclasses.KW_ONLY  # The agent sets these three for each B that it tries.
    bound: Scalar = 0.0  # B
    iota: Scalar = 0.0  # ι
    radius: Scalar = 0.0

    @abc.abstractmethod
    def _sums(self, weights: Array) -> tuple[Array, Array, Any]:
        """Σ x e and Σ x²e², as [n, directions], and the value for `Constraints.terms`."""

    @abc.abstractmethod
    def _gradient(self, terms: Any, directions: Array, linear: Array, quadratic: Array) -> Array:
        """[n, d] Σ (`linear` x + `quadratic` x² e) ∂e/∂w, with one direction for each point."""

    @abc.abstractmethod
    def total_slopes(self, at: Constraints) -> Array:
        """[d, directions] ∂(Σ x e)/∂w at the one point of `at`."""

    @abc.abstractmethod
    def widest(self, basis: Array) -> Array:
        """[d] The longest `basis` @ φ, over the features that are known."""

    @abc.abstractmethod
    def statistics(self) -> Array:
        """[directions] Φ(u) = 1 + Σ x φᵀu"""

    def evaluate(self, weights: Array) -> Constraints:
        """Both sides of every constraint."""
        total, squares, terms = self._sums(weights)
        root = jnp.sqrt(self.iota * squares)
        return Constraints(total, root, root + self.bound * self.iota, terms)

    def norm_ratio(self, weights: Array) -> Array:
        """[n] ‖w‖ as a share of the radius."""
        return jnp.sqrt(fold(jnp.add, weights.T**2)) / self.radius

    def violation(self, weights: Array) -> Array:
        """[n] The largest share by which a constraint is exceeded. The set is where it is ≤ 0."""
        worst = self.evaluate(weights).constraint_ratios.max(axis=1)
        return jnp.maximum(worst, self.norm_ratio(weights)) - 1

    def ratio_gradient(self, at: Constraints, which: Array) -> Array:
        """[n, d] The gradient of one constraint's ratio at each point: the one in `which` [n].

        It is written out because differentiating `evaluate` would sweep all directions again.
        """
        total, root, allowed = (
            jnp.take_along_axis(side, which[:, None], axis=1)
            for side in (at.total, at.root, at.allowed)
        )
        quadratic = -self.iota * jnp.abs(total) / (allowed**2 * jnp.maximum(root, 1e-6))
        return self._gradient(
            at.terms, self.directions[which], jnp.sign(total) / allowed, quadratic
        )
