"""Factorizations that cannot deadlock under vmap on a CPU.

jaxlib splits a large batch of LAPACK calls over its thread pool, and blocks a thread of that same
pool until they end. With a tile on every core, all the threads can be waiting and none working. So
a CPU is only given batches that are too small to be split.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._identity import built_in

T = TypeVar("T")

_UNSPLIT_OPERATIONS = 200_000  # jaxlib's threshold, for a whole batch.
_EIGH_COST = 10  # Against a factorization of the same size.


def cholesky_and_inverse(matrix: Array) -> tuple[Array, Array]:
    """L and L⁻¹, where LLᵀ is `matrix`. Only its lower triangle is read."""

    def one(matrix: Array) -> tuple[Array, Array]:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        identity = jnp.zeros_like(matrix) + jnp.eye(len(matrix))
        return factor, lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)

    return _in_small_batches(one, len(matrix) ** 3, matrix)


def solve(matrix: Array, vector: Array) -> Array:
    """The x for which `matrix` @ x is `vector`."""

    def one(matrix: Array, vector: Array) -> Array:
        # Eliminating the vector too needs no permutation, which XLA would build in a slow loop.
        # One more row, which is never a pivot, makes it square: else a GPU takes seeds in turn.
        last_row = jnp.eye(1, len(matrix) + 1, len(matrix), dtype=matrix.dtype)
        upper = lax.linalg.lu(jnp.vstack([jnp.column_stack([matrix, vector]), last_row]))[0][:-1]
        return lax.linalg.triangular_solve(upper[:, :-1], upper[:, -1:], left_side=True)[:, 0]

    return _in_small_batches(one, (len(matrix) + 1) ** 3, matrix, vector)


def eigh(matrix: Array) -> tuple[Array, Array]:
    return _in_small_batches(jnp.linalg.eigh, _EIGH_COST * len(matrix) ** 3, matrix)


def diagonal_blocks(matrices: Array, count: int) -> Array:
    """[..., count, k, k] The blocks on the diagonal of matrices [..., count·k, count·k]."""
    size = matrices.shape[-1] // count
    cut = matrices.reshape(*matrices.shape[:-2], count, size, count, size)
    return jnp.stack([cut[..., i, :, i, :] for i in range(count)], axis=-3)


def _in_small_batches(function: Callable[..., T], operations: int, *arguments: Array) -> T:
    """Call `function`; under vmap on a CPU, in batches too small for jaxlib to split.

    `operations` is roughly the arithmetic of one call.
    """
    most = max(_UNSPLIT_OPERATIONS // operations, 1)
    at_once = jax.vmap(function)

    def in_turn(*stacks: Array) -> Any:
        # A remainder would compile the function a second time, so the size divides the batch.
        size = math.gcd(len(stacks[0]), 1 << (most.bit_length() - 1))
        return lax.map(lambda one: function(*one), stacks, batch_size=size)

    @jax.custom_batching.custom_vmap
    def stacked(*stacks: Array) -> Any:
        if len(stacks[0]) <= most:
            return at_once(*stacks)
        return lax.platform_dependent(*stacks, cpu=in_turn, default=at_once)

    @stacked.def_vmap
    @built_in
    def merge_axes(size: int, batched: list[bool], *stacks: Array) -> tuple[Any, Any]:
        pairs = zip(stacks, batched, strict=True)
        whole = [stack if mapped else lax.broadcast(stack, (size,)) for stack, mapped in pairs]
        merged = stacked(*(lax.collapse(stack, 0, 2) for stack in whole))
        outputs = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), merged)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return jax.tree.map(lambda x: x[0], stacked(*(argument[None] for argument in arguments)))
