"""Arithmetic that stays accurate in float32, and loops that stay cheap under vmap."""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._tree import pytree, select

T = TypeVar("T")

# NVIDIA GPUs multiply float32 matrices in TF32 unless told otherwise.
matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)

_MAX_UNROLLED = 32
_MAX_UNROLLED_PRODUCT = 20


@pytree
class Sum:
    """A running sum whose error does not grow with the number of terms (Kahan 1965).

    A plain float32 sum of a million terms keeps three or four digits, which is enough to turn a
    learner's regret linear.
    """

    value: Array  # The sum, rounded to the working precision.
    remainder: Array  # What that rounding left out.

    @classmethod
    def zeros(cls, *shape: int) -> Self:
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def add(self, term: Array, valid: Array) -> "Sum":
        """Add `term` if `valid`; otherwise change no bit."""
        owed = term + self.remainder
        value = self.value + owed
        return select(valid, Sum(value, owed - (value - self.value)), self)

    def add_at(self, index: Any, term: Array, valid: Array) -> "Sum":
        """Add to one entry or row, in place. An index past the end is dropped."""
        part = Sum(self.value[index], self.remainder[index]).add(term, valid)
        return jax.tree.map(lambda whole, new: whole.at[index].set(new, mode="drop"), self, part)


def fold(operation: Callable[[Array, Array], Array], x: Array, axis: int = 0) -> Array:
    """Reduce an axis with an associative operation.

    A short axis is written out, which lets XLA fuse it with its neighbours. On a CPU that is
    several times faster than a reduction.
    """
    axis %= x.ndim
    while (size := x.shape[axis]) > _MAX_UNROLLED:
        first, second, rest = jnp.split(x, [size // 2, size // 2 * 2], axis)
        x = jnp.concatenate([operation(first, second), rest], axis)
    return functools.reduce(operation, [lax.index_in_dim(x, i, axis, False) for i in range(size)])


def small_matmul(a: Array, b: Array) -> Array:
    """The product of two matrices that both differ from seed to seed.

    A library call for each seed costs more than the arithmetic, so a short sum is written out.
    """
    if len(b) > _MAX_UNROLLED_PRODUCT:
        return matmul(a, b)
    return functools.reduce(jnp.add, [a[:, i, None] * b[i] for i in range(len(b))])


def repeated_product(matrix: Array) -> Callable[[Array], Array]:
    """x ↦ matrix @ x, for use in a loop, where the wide matrix differs from seed to seed."""
    # The fastest form on a CPU depends on the compiler, by a factor of two or more.
    if jax.__version_info__ < (0, 11):
        return lambda x: matmul(matrix, x)
    if matrix.shape[1] > _MAX_UNROLLED:
        return lambda x: (matrix * x).sum(axis=1)
    columns = matrix.T
    return lambda x: matmul(x, columns)


def least_index(values: Array, allowed: Array) -> Array:
    """The index of the least allowed value. Of equal values, the first wins."""
    values = jnp.where(allowed, values, jnp.inf)
    indices = jnp.arange(len(values), dtype=jnp.int32)
    return fold(jnp.minimum, jnp.where(values > fold(jnp.minimum, values), len(values), indices))


def inverse_cdf(cdf: Array, row: tuple[Any, ...], key: Array) -> Array:
    """Draw an index from the distribution `cdf[row]`, whose last entry is 1.

    The uniform draw is float32 in any precision, so that a seed has one stream.
    """
    size = cdf.shape[-1]
    if size == 1:
        return jnp.int32(0)
    draw = jax.random.uniform(key, dtype=jnp.float32)

    # A binary search. Unrolled, XLA would recompute the draw for each probe.
    def narrow(level: Array, index: Array) -> Array:
        probe = jnp.minimum(index + (first_stride >> level), size).astype(jnp.int32)
        return jnp.where(cdf[(*row, probe - 1)] <= draw, probe, index)

    levels = (size - 1).bit_length()
    first_stride = 1 << (levels - 1)
    return lax.fori_loop(0, levels, narrow, jnp.int32(0))


@jax.custom_batching.custom_vmap
def count_lanes(count: Array) -> Array:
    """`count` itself; under vmap, its total over the lanes, as one unbatched value."""
    return count.astype(jnp.int32)


@count_lanes.def_vmap
def _count_batched(size: int, batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return count_lanes(counts.sum(axis=0, dtype=jnp.int32)), False


def while_any_lane(condition: Callable[[T], Array], body: Callable[[T], T], carry: T) -> T:
    """A while loop whose lanes all run until the last one is done.

    `lax.while_loop` freezes finished lanes by copying its whole carry on every pass. Here the
    body must leave finished lanes as they are, and large arrays are updated in place.
    """
    return lax.while_loop(lambda c: count_lanes(condition(c)) > 0, body, carry)
