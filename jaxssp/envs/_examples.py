"""A few states of a continuous problem, on which a frozen policy recognises its features."""

from collections.abc import Callable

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
def repeated(example: State, space: Space) -> State:
    """[COUNT] Copies of `example`, where there is no simulator to give other states."""
    return jax.tree.map(lambda part: jnp.broadcast_to(part, (COUNT, *part.shape)), example)
