"""A tabular model with a Bernstein bonus, which `ucbvi` and `eb-ssp` share."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents.blocks import Counts, Moves, fold
from jaxssp.envs._spaces import FiniteSpace, State

PRACTICAL: tuple[Scalar, Scalar, Scalar] = 1.0, 2.0, 1.0
"""The bonus's constants c₁, c₂ and ι. With c₂ = 2c₁², the backup is monotone in V."""


@pytree
class Optimist:
    """A tabular model with a Bernstein bonus: Q = cost + E[V] − max(√(weight · Var[V]), floor)."""

    costs: Array  # [A, S] Less any bonus that does not depend on V; infinite if unavailable.
    moves: Moves  # [K, A, S]
    weight: Array  # [A, S]
    floor: Array  # [A, S]

    def q_values(self, values: Array) -> Array:
        """[A, S] Q, not clipped at 0, so that ties at 0 go to the less known action."""
        mean, variance = self.moves.mean_and_variance(values)
        return self.costs + mean - jnp.maximum(jnp.sqrt(self.weight * variance), self.floor)

    def backup(self, values: Array) -> Array:
        least = fold(jnp.minimum, self.q_values(values))
        return jnp.where(least == jnp.inf, 0, jnp.maximum(least, 0))  # No run visits a dead end.

    def of(self, state: State) -> "Optimist":
        return jax.tree.map(lambda table: table[..., state], self)


def mean_costs(space: FiniteSpace, counts: Counts) -> Array:
    return jnp.where(space.mask.T, counts.costs.value / jnp.maximum(counts.visits, 1), jnp.inf)
