"""A network's input: the problem's features as one vector, and its scaling."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import or_one
from jaxssp._core._tree import pytree
from jaxssp.agents.blocks import select
from jaxssp.envs._spaces import Space, State

_RANGE_IN_UNITS = 8  # An input that is rarely set would be huge in units of its deviation.
_LARGEST = 10  # Of a scaled input.


def input_size(space: Space) -> int:
    """k: the length of `input_of`."""
    if space.structure.kind == "dense":
        return space.num_actions * space.dim
    return space.dim // space.num_actions


def input_of(space: Space, state: State) -> Array:
    """[k] The features that each action copies; or those of all the actions, in their order."""
    if space.structure.kind == "one-hot":
        return jax.nn.one_hot(state, input_size(space))
    return jnp.ravel(space.compact(state).T)


@pytree
class Scaling:
    """The map from an input to what the network is given."""

    center: Array  # [k]
    factor: Array  # [k] 0 for an input that has not varied yet.

    def __call__(self, inputs: Array) -> Array:
        return jnp.clip((inputs - self.center) * self.factor, -_LARGEST, _LARGEST)


@pytree
class Spread:
    """Running statistics of each input (Welford 1962)."""

    count: Array  # [] int32
    mean: Array  # [k]
    variance: Array  # [k]
    low: Array  # [k]
    high: Array  # [k]

    @classmethod
    def empty(cls, size: int) -> Self:
        zeros = jnp.zeros(size)
        return cls(jnp.int32(0), zeros, zeros, zeros + jnp.inf, zeros - jnp.inf)

    def add(self, inputs: Array, valid: Array) -> "Spread":
        share, change = 1 / (self.count.astype(float) + 1), inputs - self.mean
        after = Spread(
            count=self.count + 1,
            mean=self.mean + share * change,
            variance=(1 - share) * (self.variance + share * change**2),
            low=jnp.minimum(self.low, inputs),
            high=jnp.maximum(self.high, inputs),
        )
        return select(valid, after, self)

    def scaling(self) -> Scaling:
        """The scaling to a mean of 0 and a standard deviation of at most 1."""
        unit = jnp.maximum(jnp.sqrt(self.variance), (self.high - self.low) / _RANGE_IN_UNITS)
        return Scaling(self.mean, jnp.where(self.high > self.low, 1 / or_one(unit), 0))
