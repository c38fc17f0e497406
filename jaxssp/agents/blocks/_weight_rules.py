"""The rules that frozen linear agents play: their weights, and optionally their bonus."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import fold
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._rules import Rule
from jaxssp.agents.blocks._sparse_weights import SparseWeights
from jaxssp.envs._spaces import Space, State


def narrowed(q_values: Array, mask: Array, gap_share: Scalar) -> Array:
    """[A] Q, with each action's gap to the least available Q cut by the share `gap_share`."""
    least = fold(jnp.minimum, jnp.where(mask, q_values, jnp.inf))
    return q_values - gap_share * (q_values - least)


@pytree
class LinearRule(Rule):
    """Q = φᵀw − (b₀ + b₁ x + b₂ x²), where x = ‖L⁻¹φ‖."""

    weights: Array  # [d]
    gap_share: Scalar = 0.0  # See `narrowed`.
    bonus: Array | None = None  # [3] b
    whiten: Array | None = None  # [d, d] L⁻¹, or its blocks [A, k, k].

    kind: ClassVar[str] = "linear"

    @classmethod
    def of_fit(cls, fit: Any, parameters: Array, terms: list[Scalar] | None) -> Self:
        """The rule for a `Fit` on features that are not one-hot, whose `parameters` are w.

        `terms` is [b₀, b₁, b₂], or None for a rule without a bonus.
        """
        if terms is None:
            return cls(parameters)
        return cls(parameters, bonus=jnp.array(terms, float), whiten=fit.estimate.whiten)

    def q_values(self, space: Any, state: State, mask: Array) -> Array:
        structure, weights = space.structure, jnp.asarray(self.weights)
        if structure.kind == "one-hot":
            q_values = weights.reshape(-1, space.num_actions)[state]
        else:
            q_values = structure.predict(weights, space.compact(state))
        if self.bonus is not None:
            widths = structure.widths(self.whiten, space.compact(state)[..., None])[:, 0]
            q_values -= (self.bonus[1] + self.bonus[2] * widths) * widths + self.bonus[0]
        return jnp.where(mask, narrowed(q_values, mask, self.gap_share), jnp.inf)

    def misfit(self, space: Space) -> str | None:
        if jnp.shape(self.weights) != (space.dim,):
            return f"features with weights of shape {list(jnp.shape(self.weights))}"
        if self.whiten is None:
            return None
        blocks = len(self.whiten) if jnp.ndim(self.whiten) == 3 else None
        if blocks != space.structure.blocks or space.structure.kind == "one-hot":
            return f"features that {blocks} actions copy" if blocks else "features of pairs"
        return None


@pytree
class SparseRule(Rule):
    """Q from weights on sparse features, computed as in `SparseWeights.predict`."""

    weights: Array  # [k, A]
    gap_share: Scalar = 0.0  # See `narrowed`.

    kind: ClassVar[str] = "sparse"

    @classmethod
    def of_weights(cls, weights: SparseWeights, gap_share: float = 0.0) -> Self:
        return cls(weights.values.reshape(-1, weights.num_actions), gap_share)

    def q_values(self, space: Space, state: State, mask: Array) -> Array:
        weights = jnp.ravel(self.weights)
        q_values = SparseWeights(weights, space.num_actions).predict(
            SparseWeights.read(space, state)
        )
        return jnp.where(mask, narrowed(q_values, mask, self.gap_share), jnp.inf)

    def misfit(self, space: Space) -> str | None:
        shape = space.dim // space.num_actions, space.num_actions
        if space.structure.active is not None and jnp.shape(self.weights) == shape:
            return None
        return f"sparse features with weights of shape {list(jnp.shape(self.weights))}"
