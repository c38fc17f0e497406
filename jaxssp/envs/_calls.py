"""The ways in which a problem calls a user's function, each fixed when the problem is built."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._philox import philox_key
from jaxssp._core._programs import as_partial, fixed
from jaxssp.envs._spaces import State

Example = Callable[[], tuple[Any, ...]]
"""Gives one call's arguments, or their shapes, in JAX's present precision. It can be pickled."""


def reading(function: Any, example: Example) -> Partial:
    """`function(*arguments)`, for arguments like the example."""
    return fixed(function, functools.partial(_alone, example))


def drawing(function: Any, example: Example) -> Partial:
    """`function(key, *arguments)`, for the Philox keys of a run and for the default kind.

    Some of JAX's samplers, such as `poisson` in 0.10, take the default kind alone.
    """
    examples = functools.partial(_after_each_key, example)
    try:
        return fixed(function, examples)
    except NotImplementedError:
        return fixed(Partial(_with_default_key, as_partial(function)), examples)


def state_of(reset: Callable[[Array], State]) -> tuple[State]:
    """The example of a function of one state."""
    return (jax.eval_shape(lambda: jax.tree.map(strong, reset(jax.random.key(0)))),)


def with_action(example: Example) -> tuple[Any, ...]:
    return *example(), jax.ShapeDtypeStruct((), jnp.int32)


def one_number() -> tuple[Any]:
    return (jax.ShapeDtypeStruct((), jnp.result_type(float)),)


def strong(leaf: Any) -> Array:
    """A leaf of a first state, in the type that it keeps for the whole run."""
    kind = jax.typeof(leaf).dtype
    return jnp.asarray(leaf, float if jnp.issubdtype(kind, jnp.floating) else kind)


def _alone(example: Example) -> list[tuple[Any, ...]]:
    return [example()]


def _after_each_key(example: Example) -> list[tuple[Any, ...]]:
    keys = jax.eval_shape(lambda: (philox_key(jnp.zeros(2, jnp.uint32)), jax.random.key(0)))
    return [(key, *example()) for key in keys]


def _with_default_key(function: Partial, key: Array, *arguments: Any) -> Any:
    words = jax.random.bits(key, (2,), jnp.uint32)
    return function(jax.random.wrap_key_data(words, impl="threefry2x32"), *arguments)
