"""Arithmetic that stays accurate in float32, and cheap under vmap."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._loops import once, varying
from jaxssp._core._tree import pytree, select

_MAX_COPIED = 2048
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
        """An empty sum of that shape."""
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def add(self, term: Array, valid: Any = True) -> "Sum":
        """Add `term` if `valid`; otherwise change no bit."""
        owed = term + self.remainder
        value = self.value + owed
        return select(valid, Sum(value, owed - (value - self.value)), self)

    def add_at(self, index: Any, term: Array, valid: Array) -> "Sum":
        """Add to one entry or row, in place. An index past the end is dropped."""
        part = Sum(self.value[index], self.remainder[index]).add(term, valid)
        if self.value.size > _MAX_COPIED:  # XLA copies a table that it reads while writing to it.
            part = once(part)
        return jax.tree.map(lambda whole, new: whole.at[index].set(new, mode="drop"), self, part)


def matmul(a: Array, b: Array) -> Array:
    """a @ b in full precision. Unless told so, NVIDIA GPUs multiply float32 matrices in TF32."""
    return jnp.matmul(_row_major(a), _row_major(b), precision=lax.Precision.HIGHEST)


def _row_major(x: Array) -> Array:
    """XLA's CUDA back end in JAX 0.10 fuses an operand's transposition into a product, and then
    fails to compile it unless the sizes are powers of two. This keeps the two apart."""
    if x.ndim < 2:
        return x
    return lax.platform_dependent(
        x, cuda=lambda x: lax.optimization_barrier(x.ravel()).reshape(x.shape), default=lambda x: x
    )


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
    """The index of the least allowed value. Of equal values, the first wins.

    It is one reduction. Looking for the value that equals the minimum would evaluate `values`
    twice, and might find none: see `_loops.once`.
    """
    finite = jnp.minimum(values, jnp.finfo(jnp.result_type(values, 1.0)).max)  # An allowed ∞ wins.
    return lax.argmin(jnp.where(allowed, finite, jnp.inf), 0, jnp.int32)


def or_one(scale: Array) -> Array:
    """`scale`, or 1 where it is 0, so that it can be divided by."""
    return jnp.where(scale > 0, scale, 1)


def diagonal_sum(matrix: Array) -> Array:
    """The trace. `jnp.trace` sums over the whole matrix, which XLA splits among the cores."""
    return jnp.diagonal(matrix).sum()


def max_norm(x: Array) -> Array:
    """‖x‖∞ of a vector. It is NaN if an entry is."""
    return fold(jnp.maximum, jnp.abs(x))


def normal(key: Array, size: int) -> Array:
    """[size] Standard normal draws (Box and Muller 1958), which the fused kernel can repeat."""
    draws = jax.random.uniform(key, (2, size), jnp.float32).astype(float)
    return jnp.sqrt(-2 * jnp.log(1 - draws[0])) * jnp.cos(2 * jnp.pi * draws[1])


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
    return lax.fori_loop(0, levels, narrow, varying(jnp.int32(0), cdf, row, draw))
