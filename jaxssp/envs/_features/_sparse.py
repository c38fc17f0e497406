"""Features of which only a few are active in each state.

A function with such features gives the whole vector to any caller. Only while a problem is built is
it asked for its indices, so that it can be wrapped like any other: `lambda s: tiles(s[:2])`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import integer
from jaxssp._core._identity import built_in
from jaxssp._core._programs import as_partial
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tracing import trace
from jaxssp.envs._features._structures import Sparse

MAX_SIZE = 2**20

_wants_indices = jax.make_user_context(False)


@dataclasses.dataclass(frozen=True)
class _Active:
    """It is no array and no pytree, so nothing can change it on its way out of a function."""

    indices: Array  # [m] int32
    size: int
    is_reshifted: bool  # See `Sparse`.


@usual_promotion
def spread(indices: Array, size: int, value: Any = None) -> Array:
    """[size] The vector with `value` at each index; by default 1 / √m, for a norm of 1.

    An index outside it makes it NaN.
    """
    value = 1 / math.sqrt(len(indices)) if value is None else value
    vector = jnp.zeros(size).at[indices].add(value)
    return jnp.where(((indices >= 0) & (indices < size)).all(), vector, jnp.nan)


def marked(indices: Array, size: int, is_reshifted: bool = False) -> Any:
    """What a function with sparse features returns."""
    return _Active(indices, size, is_reshifted) if _wants_indices.value else spread(indices, size)


@built_in
def active_indices(features: Callable[[Any], Any], state: Any) -> Array:
    """[m] int32, of a function whose `sparse_form` is not None."""
    with _wants_indices(True):
        return features(state).indices


def sparse_form(features: Callable[[Any], Any], state: Any, actions: int) -> Sparse | None:
    """None unless the function returns sparse features as it got them. `state` may be abstract."""
    found = []
    try:
        with _wants_indices(True):
            trace(lambda state: found.append(features(state)), state)
    except Exception:  # It computes with the vector. Any real fault shows when that is traced.
        return None
    if not isinstance(active := found[0], _Active):
        return None
    return Sparse(actions, actions * active.size, len(active.indices), active.is_reshifted)


def _from_indices(active: Partial, state: Any, *, size: int) -> Any:
    indices = jnp.asarray(active(state))
    if indices.ndim > 1 or not indices.size or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(
            f"active(state) must give [m] whole numbers, not {indices.dtype}{list(indices.shape)}"
        )
    indices = jnp.atleast_1d(indices)
    if indices.dtype.itemsize > 4:  # One out of range must stay so.
        indices = jnp.clip(indices.astype(jnp.int64), -1, size)
    return marked(indices.astype(jnp.int32), size)


def sparse_features(active: Callable[[Any], Array], size: int) -> Callable[[Any], Array]:
    """A function from a state to [size] features of norm 1, of which only a few are not zero.

    `lsvi-adaptive`, `sarsa` and `q-learning` use the indices alone. They can if the function
    that a problem is given returns this one's result unchanged.

    Args:
        active: `active(state)` is the [m] indices of the active features, from 0 to `size` − 1. One
            that is listed twice counts twice. One outside that range stops the seed.
        size: k, at most 2²⁰.

    >>> sparse_features(lambda x: jnp.array([x % 2]), size=3)(5).tolist()
    [0.0, 1.0, 0.0]
    """
    if not callable(active):
        raise TypeError(f"active must be a function of the state, not {type(active).__name__}")
    function = functools.partial(_from_indices, size=integer("size", size, high=MAX_SIZE))
    return Partial(function, as_partial(active))
