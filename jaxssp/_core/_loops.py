"""Loops that stay cheap under vmap, and whose carries keep their types under `shard_map`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._identity import built_in
from jaxssp._core._tree import Scalar, pytree, select

T = TypeVar("T")


def varying(carry: T, *sources: Any) -> T:
    """Mark `carry` as varying over each mesh axis over which it or a source does.

    Under `shard_map`, a carry that starts as a constant must have the type that it will have after
    a pass. Elsewhere this does nothing.
    """

    def axes_of(leaf: Any) -> frozenset[Any]:
        return jax.typeof(leaf).manual_axis_type.varying

    axes = frozenset().union(*map(axes_of, jax.tree.leaves((carry, sources))))

    def cast(leaf: Any) -> Any:
        lacking = tuple(sorted(axes - axes_of(leaf), key=str))
        return lax.pcast(leaf, lacking, to="varying") if lacking else leaf

    return jax.tree.map(cast, carry)


@jax.custom_batching.custom_vmap
def count_lanes(count: Array) -> Array:
    """`count` itself; under vmap, its total over the lanes, as one unbatched value."""
    return count.astype(jnp.int32)


@count_lanes.def_vmap
@built_in
def _count_batched(size: int, batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return count_lanes(counts.sum(axis=0, dtype=jnp.int32)), False


def while_any_lane(condition: Callable[[T], Array], body: Callable[[T], T], carry: T) -> T:
    """A while loop whose lanes all run until the last one is done.

    `lax.while_loop` freezes finished lanes by copying its whole carry on every pass. Here the
    body must leave finished lanes as they are, and large arrays are updated in place.
    """
    return lax.while_loop(lambda c: count_lanes(condition(c)) > 0, body, varying(carry))


@pytree
class _Iteration:
    state: Any
    passes: Array  # [] int32


def iterate(step: Callable[[T], T], state: T, is_done: Callable[[T], Array], limit: Scalar) -> T:
    """Apply `step` until `is_done`, or `limit` times. Under vmap, each lane stops on its own."""

    def goes_on(iteration: _Iteration) -> Array:
        return ~is_done(iteration.state) & (iteration.passes < limit)

    def once_more(iteration: _Iteration) -> _Iteration:
        after = _Iteration(step(iteration.state), iteration.passes + 1)
        return select(goes_on(iteration), after, iteration)

    return while_any_lane(goes_on, once_more, _Iteration(state, jnp.int32(0))).state


def replace_in_any_lane(needed: Array, compute: Callable[[], T], default: T) -> T:
    """`compute()` if `needed`, else `default`. Under vmap it runs only if some lane needs it."""
    default = varying(default, needed)
    return lax.cond(
        count_lanes(needed) > 0, lambda: select(needed, compute(), default), lambda: default
    )


def once(tree: T) -> T:
    """`tree`, computed once, so that every use of it sees the same bits.

    XLA copies cheap arithmetic into each kernel that uses it, and the copies round differently
    where only some fuse a multiply with an add. A comparison at a near-tie then has two outcomes.
    So a choice with several uses goes through this first. XLA drops `optimization_barrier` before
    it fuses, but it fuses nothing across a loop, and it keeps a loop of two passes.
    """
    blank = varying(jax.tree.map(jnp.zeros_like, tree), tree)
    return lax.fori_loop(0, 2, lambda i, kept: select(i == 0, tree, kept), blank)
