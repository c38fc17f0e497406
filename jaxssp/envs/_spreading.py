"""States far apart, on which features that agree near the start still show a difference."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._arguments import is_typed_key
from jaxssp.envs._features._boxes import Box


def with_spread(states: Any, features: Any) -> Any:
    """[3n] `states` [n], and then twice as many made from them, which need not be reachable.

    The first n of those lie anywhere in the box of built-in `features`, if that has the states'
    coordinates. The others are moved by anything from 0.001 to 10,000 along each axis.
    """
    generator = np.random.RandomState(0)
    parts, structure = jax.tree.flatten(states)
    sizes = [0 if is_typed_key(part) else math.prod(part.shape[1:]) for part in parts]
    nodes = jax.tree.leaves(features, is_leaf=lambda node: isinstance(node, Box))
    box = next((x for x in nodes if isinstance(x, Box) and len(x.sides) == sum(sizes)), None)

    def spread(part: Array, first: int) -> Array:
        shape = 2 * len(part), *part.shape[1:]
        copies = jnp.concatenate([part, part])
        if is_typed_key(part):
            return jnp.concatenate([part, copies])
        if part.dtype == bool:
            return jnp.concatenate([part, generator.uniform(size=shape) < 0.5])
        if jnp.issubdtype(part.dtype, jnp.floating):
            moves = generator.choice([-1, 1], shape) * 10 ** generator.uniform(-3, 4, shape)
        else:
            moves = np.floor(10 ** generator.uniform(-1, 4, shape)) % jnp.iinfo(part.dtype).max
        moved = copies + jnp.asarray(moves, part.dtype)
        if box is not None:
            low, span = (
                x[first : first + part[0].size].reshape(shape[1:]) for x in (box.low, box.span)
            )
            inside = low + span * generator.uniform(size=part.shape)
            moved = moved.at[: len(part)].set(inside.astype(part.dtype))
        return jnp.concatenate([part, moved])

    return jax.tree.unflatten(structure, map(spread, parts, np.cumsum([0, *sizes]).tolist()))
