"""Weights of sparse or one-hot features, which are read and changed by index."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import fold, or_one
from jaxssp._core._tree import pytree, static
from jaxssp.envs._features._base import squared_norm
from jaxssp.envs._spaces import Space, State

Row = Any
"""A state's active features: [..., m] indices if all have one value, or else (indices, values)."""


@pytree
class SparseWeights:
    """Q(s, a) from the weights that are active in s, in the copy for a.

    Q is their mean if all features have one value, and else their sum times the values. No method
    takes longer as d grows.
    """

    values: Array  # [k·A] The weights of one feature lie side by side.
    num_actions: int = static()
    squared_norm: Array | None = None  # [] The largest ‖φ‖² so far, if features differ in value.

    @classmethod
    def zeros(cls, space: Space) -> Self:
        """For a space with one-hot or sparse features."""
        squared_norm = None if space.structure.is_binary else jnp.zeros(())
        return cls(jnp.zeros(space.dim), space.num_actions, squared_norm)

    @staticmethod
    def read(space: Space, state: State) -> Row:
        """The active features of `state`, as the `Row` that the other methods take."""
        return space.active_features(state) if space.structure.is_binary else space.active(state)

    def predict(self, row: Row) -> Array:
        """[..., A] Q. It is NaN where an index is out of range."""
        indices, values = row if isinstance(row, tuple) else (row, None)
        table = self.values.reshape(-1, self.num_actions)
        own = jnp.take(table, indices, axis=0, mode="clip")
        if values is None:
            q_values = fold(jnp.add, own, -2) / indices.shape[-1]
        else:
            q_values = fold(jnp.add, own * values[..., None], -2)
        exist = ((indices >= 0) & (indices < len(table))).all(axis=-1, keepdims=True)
        return jnp.where(exist, q_values, jnp.nan)

    def places(self, row: Row, action: Array) -> Array:
        """[..., m] The indices in `values` of the weights of `row`'s features for `action` [...].

        A feature whose value is 0 gets a place past the end, where `add` changes nothing.
        """
        if isinstance(row, tuple):
            return jnp.where(row[1] == 0, len(self.values), self.places(row[0], action))
        return row * self.num_actions + jnp.asarray(action)[..., None]

    def shares(self, places: Array, row: Row = None) -> Array:
        """[m] The direction in which to change a state's weights, so that its Q moves by up to 1.

        If all features have one value, it is 1, or less at a place that is repeated. Otherwise it
        is the values of `row` over the largest ‖φ‖² so far: see `including`.
        """
        if isinstance(row, tuple) and self.squared_norm is not None:
            return row[1] / or_one(self.squared_norm)
        return 1 / fold(jnp.add, (places == places[:, None]).astype(float))

    def including(self, row: Row, valid: Any = True) -> "SparseWeights":
        """A copy with `squared_norm` raised to the ‖φ‖² of one state's `row`, if `valid`."""
        if self.squared_norm is None:
            return self
        largest = jnp.maximum(self.squared_norm, jnp.where(valid, squared_norm(*row), 0))
        return dataclasses.replace(self, squared_norm=largest)

    def add(self, places: Array, changes: Array, valid: Any = True) -> "SparseWeights":
        """Add `changes` at `places`, where `valid`. A place may come more than once."""
        places = jnp.where(valid, places, len(self.values))
        return dataclasses.replace(self, values=self.values.at[places].add(changes, mode="drop"))
