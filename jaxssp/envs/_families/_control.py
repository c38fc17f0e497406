"""What the built-in control problems share: a box of states, and features over it."""

import dataclasses
import typing
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import choice
from jaxssp._core._identity import built_in
from jaxssp._core._promotion import usual_promotion
from jaxssp.envs._base import Canvas, Env
from jaxssp.envs._features._named import named_features
from jaxssp.envs._functions import from_functions

Basis = Literal["tiles", "radial", "fourier", "raw"]


@built_in
def _unit_cost(state: Array, action: Array) -> Array:
    return jnp.ones(())


@usual_promotion
def problem(
    box: Canvas,
    basis: Basis,
    side: Any,
    tilings: int | None,
    *,
    cost: Any = _unit_cost,
    **functions: Any,
) -> Env:
    """Build a problem from `functions`, with features over `box` and a least cost of 1."""
    assert box.actions is not None
    choice("features", basis, typing.get_args(Basis))
    sizes = {"side": side, "tilings": tilings} if basis == "tiles" else {"side": side}
    features = named_features(basis, (box.low, box.high), sizes)
    env = from_functions(
        features=features, cost=cost, num_actions=len(box.actions), c_min=1.0, **functions
    )
    return dataclasses.replace(env, _canvas=box)  # type: ignore[type-var]


def within(key: Array, radius: float, size: int) -> Array:
    """[size] Uniform draws from ±`radius`, which are the same in both precisions."""
    return radius * (2 * jax.random.uniform(key, (size,), jnp.float32).astype(float) - 1)


def wrapped(angle: Array) -> Array:
    """The same angle, from −π to π."""
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi
