"""Backward induction that stops at its fixed point."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._loops import while_any_lane
from jaxssp._core._numerics import max_norm
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import pytree

BLOCK = 8
"""Layers between two tests for the fixed point. On a GPU, each test waits for the host."""

SETTLED_ULPS = 4


@pytree
class Layers:
    """One vector for each layer of a finite-horizon plan, from the last layer backwards."""

    table: Array  # [capacity, n]
    depth: Array  # [] int32: rows in use. Earlier layers equal the last of them, to rounding.

    @classmethod
    def empty(cls, capacity: int, size: int) -> Self:
        """Zeros, with room for `capacity` layers of `size` numbers."""
        return cls(jnp.zeros((-(-capacity // BLOCK) * BLOCK, size)), jnp.int32(1))

    @classmethod
    def stationary(cls, capacity: int, vector: Array) -> Self:
        """The same vector in every layer."""
        empty = cls.empty(capacity, len(vector))
        return cls(empty.table.at[0].set(vector), empty.depth)

    def at(self, steps_left: Array) -> Array:
        """[n] The vector of the layer with that many steps left, its own included."""
        return self.table[jnp.minimum(steps_left, self.depth) - 1]

    @property
    def first(self) -> Array:
        """[n] The vector of the first layer, which was computed last."""
        return self.at(self.depth)

    def is_finite(self) -> Array:
        """[] Whether the recursion ended without a NaN or an overflow."""
        return jnp.isfinite(self.first).all()


@pytree
class _Induction:
    done: Array  # [] int32: rows filled.
    upcoming: Array  # [n] The next row.
    layers: Layers  # Its depth is the horizon, until the rows settle.


@usual_promotion
def backward(step: Callable[[Array], Array], last: Array, horizon: Array, capacity: int) -> Layers:
    """Compute `last`, `step(last)`, ... for `horizon` layers, or until a step changes nothing.

    Each seed stops at its own fixed point, so its plan does not depend on the seeds beside it.

    Args:
        step: One backup, such as `Backup.apply`.
        last: [n] The vector of the last layer, such as `fit.constant(terminal_cost)`.
        horizon: [] H, which may be traced.
        capacity: A static bound on H.
    """
    tolerance = SETTLED_ULPS * jnp.finfo(last.dtype).eps
    empty = Layers.empty(capacity, len(last))
    horizon = jnp.clip(horizon, 1, len(empty.table)).astype(jnp.int32)

    def block(state: _Induction) -> _Induction:
        x, rows = lax.scan(lambda x, _: (step(x), x), state.upcoming, length=BLOCK, unroll=True)
        table = lax.dynamic_update_slice_in_dim(state.layers.table, rows, state.done, axis=0)
        moving = max_norm(x - rows[-1]) > tolerance * max_norm(x)
        done, depth = state.done + BLOCK, state.layers.depth
        return _Induction(
            done, x, Layers(table, jnp.where(moving, depth, jnp.minimum(depth, done)))
        )

    first = _Induction(jnp.int32(0), last, Layers(empty.table, horizon))
    layers = while_any_lane(lambda state: state.done < state.layers.depth, block, first).layers
    in_use = jnp.arange(len(layers.table))[:, None] < layers.depth
    return Layers(jnp.where(in_use, layers.table, 0), layers.depth)
