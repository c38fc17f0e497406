"""Marks: two numbers for each state and action, by which features can be recognised later."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._promotion import usual_promotion
from jaxssp.envs._features._base import squared_norm
from jaxssp.envs._features._structures import Copies, Sparse
from jaxssp.envs._spaces import FiniteSpace, Space, State

_TOLERANCE = 2e-3  # As a share of their norm. A GPU may round a network's products to 10 bits.
_NUDGE = 2e-6  # As a share of a coordinate: more than rounding moves it.


def differ(stored: Array, found: Array, tolerance: float = _TOLERANCE) -> Array:
    """[n] Whether the marks of each state differ. Stored marks that are NaN are ignored."""
    is_near = jnp.abs(found - stored) <= tolerance * stored[:, 1:]
    return (~is_near & jnp.isfinite(stored)).any(axis=(1, 2))


def steady_marks(space: Space, states: State) -> Array:
    """`marks_of`, but NaN at a state where rounding could change them, as at the edge of a tile."""

    def nudged(part: Array) -> Array:
        if not jnp.issubdtype(part.dtype, jnp.floating):
            return jnp.concatenate([part] * 4)
        step = _NUDGE * (jnp.abs(part) + jnp.median(jnp.abs(part), axis=0))
        signs = (-1) ** np.arange(part[0].size).reshape(part.shape[1:])  # For diagonal edges.
        return jnp.concatenate([part, part + step, part - step, part + signs * step])

    marks, *others = jnp.split(marks_of(space, jax.tree.map(nudged, states)), 4)
    is_shaky = sum(differ(marks, other, _TOLERANCE / 4) for other in others) > 0
    return jnp.where(jnp.reshape(is_shaky, (-1, 1, 1)), jnp.nan, marks)


@usual_promotion
def marks_of(space: Any, states: State) -> Array:
    """[n, 2, A] The dot product of each φ(state, action) with a fixed vector, and ‖φ‖."""
    structure = space.structure

    def of_state(state: State) -> Array:
        if isinstance(structure, Sparse):
            indices, values = space.active(state)
            places = jnp.arange(space.num_actions)[:, None] * structure.size + indices
            products = (_irregular(places) * values).sum(axis=1)
            squares = squared_norm(indices, values)
        else:
            compact, vector = space.compact(state), _irregular(jnp.arange(space.dim))
            products = structure.predict(vector, compact)
            squares = structure.predict(jnp.ones_like(vector), compact**2)
        marks = jnp.stack(jnp.broadcast_arrays(products, jnp.sqrt(squares)))
        is_read = isinstance(structure, Copies) or not isinstance(space, FiniteSpace)
        return marks if is_read else jnp.where(space.action_mask(state), marks, jnp.nan)

    return jax.lax.map(of_state, jax.tree.map(jnp.asarray, states))


def _irregular(places: Array) -> Array:
    """A number from −1 to 1 for each whole one, by a hash that is the same on any machine."""
    bits = places.astype(jnp.uint32) + 1
    for factor in 0x9E3779B1, 0x85EBCA6B:
        bits = (bits ^ (bits >> 15)) * np.uint32(factor)
    return (bits >> 8).astype(float) / 2**23 - 1
