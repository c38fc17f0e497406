"""Reading the goals that a caller gives for a simulator, and drawing from them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._identity import built_in
from jaxssp._core._programs import fixed
from jaxssp._core._tree import pytree, strong
from jaxssp.envs import _checks
from jaxssp.envs._goals._problem import held_out_share
from jaxssp.envs._goals._spaces import are_near

SAMPLES = 1024  # The draws that stand for a function, wherever it must be checked.


@pytree
class Source:
    """Where goals come from."""

    draw: Partial  # Of a key.
    avoided: Array | None = None  # [n, ...] A goal that would count as one of these is redrawn.

    @classmethod
    def of(cls, goals: Partial | Array) -> "Source":
        """From a function that draws goals, or from a list of them."""
        return cls(goals if isinstance(goals, Partial) else Partial(_one_of, goals))


@built_in
def _one_of(goals: Array, key: Array) -> Array:
    return goals[jax.random.randint(key, (), 0, len(goals), jnp.int32)]


@built_in
def _anywhere(low: Array, high: Array, key: Array) -> Array:
    return low + (high - low) * jax.random.uniform(key, low.shape, jnp.float32).astype(float)


def sources_of(
    goals: Any, held_out: Any, like: Any, box: Any, radius: Array | None
) -> tuple[Source, Source | None]:
    """The goals that episodes draw, and the held-out ones. Each is `like` that, and near `box`."""

    def read(given: Any) -> Any:
        """A function that draws goals, or an array of them."""
        if isinstance(given, str):
            if given != "all" or box is None or radius is None:
                raise ValueError(
                    "on a simulator, goals must be a list or a function of a key. They can be "
                    f"'all' where they are points of a known box, with a radius; here {given!r}"
                )
            return Partial(_anywhere, *(jnp.asarray(corner, float) for corner in box))
        reach = None if box is None else (box[0] - (radius or 0), box[1] + (radius or 0))
        if not callable(given):
            return checked_goals(given, like, reach)
        draw = fixed(given, draws=True)
        checked_goals(sample_of(draw), like, reach)
        return draw

    drawn: Any = read(goals)
    if held_out is None:
        return Source.of(drawn), None
    if not isinstance(held_out, float):
        spared = read(held_out)
    elif callable(drawn):
        raise ValueError(
            "held_out can be a share only of a list: pass goals, or a function for them"
        )
    else:
        spared = drawn[held_out_share(len(drawn), held_out)]
    avoided = jnp.asarray(np.unique(sample_of(spared), axis=0)) if callable(spared) else spared
    if callable(drawn):
        return Source(drawn, avoided), Source.of(spared)
    drawn = drawn[~jax.lax.map(lambda goal: is_among(avoided, goal, radius), drawn)]
    if not len(drawn):
        raise ValueError("every goal is held out, or within the radius of one that is")
    return Source.of(drawn), Source.of(spared)


def is_among(goals: Array, goal: Array, radius: Array | None) -> Array:
    return jax.vmap(lambda each: are_near(each, goal, radius))(goals).any()


def sample_of(draw: Partial) -> np.ndarray:
    return np.asarray(jax.vmap(draw)(jax.random.split(jax.random.key(0), SAMPLES)))


def checked_goals(given: Any, like: Any, reach: Any) -> Array:
    """[n, ...] Goals in the type of `like`. Each must be finite, and in the box `reach`."""
    goals = _checks.numbers("the goals", given)
    if goals.shape[1:] != like.shape or not goals.ndim or not len(goals):
        raise ValueError(
            f"goals must be a list of at least one, each of shape {list(like.shape)}, not an array "
            f"of shape {list(goals.shape)}"
        )
    is_fine = np.isfinite(goals)
    if not jnp.issubdtype(like.dtype, jnp.floating):
        is_fine &= goals == np.nan_to_num(goals).astype(like.dtype)
    if reach is not None:
        is_fine &= (goals >= reach[0]) & (goals <= reach[1])
    if not (is_fine := is_fine.reshape(len(goals), -1).all(axis=1)).all():
        raise ValueError(
            f"the goal {goals[is_fine.argmin()].tolist()} cannot be reached: no state of "
            f"{like.dtype} in the problem's box comes near it"
        )
    return strong(jnp.asarray(goals, like.dtype))
