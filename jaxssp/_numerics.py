"""Arithmetic that stays accurate in float32, and loops that stay cheap under vmap."""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._tree import pytree

T = TypeVar("T")

# NVIDIA GPUs multiply float32 matrices in TF32 unless told otherwise.
matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)

_MAX_UNROLLED = 32


@pytree
class Sum:
    """A running sum with twice the working precision.

    A plain float32 sum of a million terms keeps three or four digits, which is enough to turn a
    learner's regret linear. Adding zero changes no bit of a `Sum`.
    """

    value: Array  # The sum, rounded to the working precision.
    remainder: Array  # What that rounding left out.

    @classmethod
    def zeros(cls, *shape: int) -> Self:
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def add(self, term: Array) -> "Sum":
        # Knuth's two-sum recovers the rounding error of the addition exactly.
        rounded = self.value + term
        absorbed = rounded - self.value
        error = (self.value - (rounded - absorbed)) + (term - absorbed) + self.remainder
        value = rounded + error
        return Sum(value, error - (value - rounded))

    def add_at(self, index: Any, term: Array) -> "Sum":
        """Add to one entry or row, in place. An index past the end is dropped."""
        part = Sum(self.value[index], self.remainder[index]).add(term)
        return jax.tree.map(lambda whole, new: whole.at[index].set(new, mode="drop"), self, part)


def fold(operation: Callable[[Array, Array], Array], x: Array) -> Array:
    """Reduce the first axis with an associative operation.

    A short axis is written out, which lets XLA fuse it with its neighbours. On a CPU that is
    several times faster than a reduction.
    """
    while len(x) > _MAX_UNROLLED:
        half = len(x) // 2
        x = jnp.concatenate([operation(x[:half], x[half : 2 * half]), x[2 * half :]])
    return functools.reduce(operation, [x[i] for i in range(len(x))])


def least_index(values: Array, allowed: Array) -> Array:
    """The index of the least allowed value. Of equal values, the first wins."""
    return jnp.argmin(jnp.where(allowed, values, jnp.inf)).astype(jnp.int32)


def inverse_cdf(cdf: Array, row: tuple[Any, ...], key: Array) -> Array:
    """Draw an index from the distribution `cdf[row]`, whose last entry is 1.

    The uniform draw is float32 in any precision, so that a seed has one stream.
    """
    size = cdf.shape[-1]
    if size == 1:
        return jnp.int32(0)
    draw = jax.random.uniform(key, dtype=jnp.float32)

    def narrow(index: Array, stride: Array) -> tuple[Array, None]:
        probe = jnp.minimum(index + stride, size)
        return jnp.where(cdf[(*row, probe - 1)] <= draw, probe, index), None

    strides = jnp.array([1 << k for k in reversed(range((size - 1).bit_length()))], jnp.int32)
    return lax.scan(narrow, jnp.int32(0), strides, unroll=True)[0]


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """`flag` itself; under vmap, whether it holds in any lane, as one unbatched value."""
    return flag


@any_lane.def_vmap
def _any_lane_batched(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_lane(jnp.any(flags)), False


def while_any_lane(condition: Callable[[T], Array], body: Callable[[T], T], carry: T) -> T:
    """A while loop whose lanes all run until the last one is done.

    `lax.while_loop` freezes finished lanes by copying its whole carry on every pass. Here the
    body must leave finished lanes as they are, and large arrays are updated in place.
    """
    return lax.while_loop(lambda c: any_lane(condition(c)), body, carry)
