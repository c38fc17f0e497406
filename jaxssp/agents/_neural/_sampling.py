"""Which stored steps a plan of `lsvi-neural` reads."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import or_one
from jaxssp.agents._neural._history import BLOCK, History

BLOCKS = 128  # Read by one plan.
LATEST = 8  # Of those. They hold the steps since the last plan.


def sampled(history: History, priorities: Array, key: Array) -> tuple[Array, Array]:
    """[BLOCKS] Blocks of rows, and for how many stored blocks each one stands.

    The latest are always taken. The others are drawn in proportion to their `priorities`, one from
    each of equal slices of the total. A sum over the sample with these counts is unbiased.
    """
    size, draws = len(priorities), BLOCKS - LATEST
    newest = (history.end - 1) % history.capacity // BLOCK
    ages, used = (newest - jnp.arange(size)) % size, -(-history.filled // BLOCK)
    chances = jnp.where((ages >= LATEST) & (ages < used), priorities, 0)
    sums = jnp.cumsum(chances)
    points = (jnp.arange(draws) + jax.random.uniform(key, (draws,), jnp.float32)) / draws * sums[-1]
    older = jnp.minimum(jnp.searchsorted(sums, points, "right"), size - 1)
    counts = jnp.where(chances[older] > 0, sums[-1] / (draws * or_one(chances[older])), 0)
    latest = jnp.arange(LATEST)
    return jnp.append((newest - latest) % size, older), jnp.append(latest < used, counts)


def reprioritized(priorities: Array, blocks: Array, widths: Array) -> Array:
    """Give each of `blocks` a priority in proportion to the mean x² of its steps, [BLOCK, BLOCKS].

    That is their leverage. A uniform sample would often miss a rare step, and so take it for new.
    """
    novelty = jnp.minimum(widths**2, 1).mean(axis=0)
    return priorities.at[blocks].set(novelty / or_one(novelty.mean()) + 1e-3)
