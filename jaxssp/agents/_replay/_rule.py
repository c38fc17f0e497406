"""What a frozen replay agent plays."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._tree import pytree
from jaxssp.agents._outlook import Outlook
from jaxssp.agents._replay._models import (
    SparseModel,
    WhitenedModel,
    dense_estimates,
    read,
    sparse_estimates,
)
from jaxssp.agents.blocks import Rule, SparseWeights
from jaxssp.envs._spaces import Space, State


@pytree
class ReplayRule(Rule):
    """The arrays of a model that its estimates read, and an outlook on them."""

    weights: Array  # [k, A] if sparse, and [A, k] if dense.
    tallies: Array
    outlook: Array  # [5] The fields of `Outlook`.
    inverse: Array | None = None  # Only if dense.

    kind: ClassVar[str] = "replay"

    @classmethod
    def of_model(cls, model: SparseModel | WhitenedModel, outlook: Outlook) -> Self:
        sizes = jnp.stack(jax.tree.leaves(outlook))
        if isinstance(model, WhitenedModel):
            return cls(model.weights, model.tallies, sizes, model.inverse)
        weights = model.weights.values.reshape(-1, model.weights.num_actions)
        return cls(weights, model.tallies, sizes)

    def q_values(self, space: Space, state: State, mask: Array) -> Array:
        features = read(space, state)
        weights, tallies = jnp.asarray(self.weights), jnp.asarray(self.tallies)
        if self.inverse is None:
            sparse = SparseWeights(weights.ravel(), space.num_actions)
            estimates = sparse_estimates(sparse, tallies, features)
        else:
            estimates = dense_estimates(weights, tallies, jnp.asarray(self.inverse), features)
        return Outlook(*jnp.asarray(self.outlook)).q_values(estimates, mask)[1]

    def misfit(self, space: Space) -> str | None:
        is_sparse, shape = self.inverse is None, jnp.shape(self.weights)
        wanted = space.dim // space.num_actions, space.num_actions
        if is_sparse and space.structure.active is not None and shape == wanted:
            return None
        if not is_sparse and space.structure.kind == "copies" and shape == wanted[::-1]:
            return None
        kind = "sparse" if is_sparse else "dense"
        return f"{kind} features of states, with weights of shape {list(shape)}"
