"""A few states of a continuous problem, on which a frozen policy recognises its features."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._identity import built_in
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import select, strong
from jaxssp.envs._spaces import Space, State

COUNT = 16
_STRIDE = 8  # Steps between two of them.


@built_in
@usual_promotion
def walked(
    reset: Callable[[Array], State],
    sample: Callable[[Array, State, Array], State],
    is_goal: Callable[[State], Array],
    space: Space,
) -> State:
    """[COUNT] States of a random walk. It holds each action for a while, so as to get further."""

    def step(state: State, keys: Array) -> tuple[State, State]:
        choosing, moving, restarting = keys
        action = jax.random.categorical(choosing, jnp.where(space.action_mask(state), 0, -jnp.inf))
        moved = sample(moving, state, action.astype(jnp.int32))
        moved = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), moved, state)
        return select(is_goal(moved), jax.tree.map(strong, reset(restarting)), moved), state

    key, steps = jax.random.key(0), np.arange(COUNT * _STRIDE)
    numbers = np.stack([steps // _STRIDE * 3, steps * 3 + 1, steps * 3 + 2], axis=1)
    keys = jax.random.split(key, 3 * len(steps))[numbers]
    states = jax.lax.scan(step, jax.tree.map(strong, reset(key)), keys)[1]
    return jax.tree.map(lambda part: part[::_STRIDE], states)


@built_in
@usual_promotion
def around(example: State, space: Space) -> State:
    """[COUNT] `example` and states near it, where there is no simulator to give any."""
    generator = np.random.RandomState(0)

    def varied(part: Any) -> Array:
        copies = jnp.broadcast_to(part, (COUNT, *part.shape))
        reach = np.append(0, np.geomspace(0.01, 4, COUNT - 1)).reshape(-1, *[1] * part.ndim)
        offsets = reach * generator.uniform(-1, 1, copies.shape)
        if jnp.issubdtype(part.dtype, jnp.floating):
            return copies + jnp.asarray(offsets, part.dtype) * (1 + jnp.abs(part))
        if jnp.issubdtype(part.dtype, jnp.integer):
            return copies + jnp.asarray(np.abs(4 * offsets), part.dtype)
        return copies

    return jax.tree.map(varied, example)
