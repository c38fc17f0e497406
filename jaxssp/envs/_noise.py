"""Random costs, drawn around a problem's own."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._arguments import choice, require_concrete
from jaxssp._core._identity import built_in
from jaxssp._core._programs import fixed
from jaxssp._core._promotion import usual_promotion
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._functions import FunctionEnv

E = TypeVar("E")

_DRAWS, _CHECKED_MEANS, _STANDARD_ERRORS = 2**16, 8, 6


def _draw(key: Array) -> Array:
    return jax.random.uniform(key, dtype=jnp.float32).astype(float)


@built_in
@usual_promotion
def _bernoulli(key: Array, mean: Array) -> Array:
    return jnp.where(mean <= 1, _draw(key) < mean, jnp.nan)


@built_in
def _uniform(key: Array, mean: Array) -> Array:
    return 2 * mean * _draw(key)


@built_in
def _exponential(key: Array, mean: Array) -> Array:
    return -mean * jnp.log1p(-_draw(key))


_KINDS = {"bernoulli": _bernoulli, "uniform": _uniform, "exponential": _exponential}


def with_cost_noise(env: E, noise: str | Callable[[Array, Array], Array]) -> E:
    """The same problem, but each step pays a random cost whose mean is the problem's own.

    The optimum, and with it the pseudo-regret, is that of the means. The moves of a seed are those
    that it would draw without the noise.

    Args:
        env: A finite problem, or one from `from_functions`.
        noise: "bernoulli" pays 0 or 1, and needs means of at most 1. "uniform" pays up to twice
            the mean, and "exponential" has no bound. Or `noise(key, mean)`, which is refused if a
            sample of it is negative or misses the mean.
    """
    require_concrete("envs.with_cost_noise", env)
    if not isinstance(env, FiniteEnv | FunctionEnv) or env.batch_shape:
        raise TypeError(
            "with_cost_noise needs one finite problem, or one from from_functions. Call it before "
            "with_goals"
        )
    function = noise if callable(noise) else _KINDS[choice("noise", noise, _KINDS)]
    bound = fixed(function, np.float32(0), draws=True)
    means = _some_means(env)
    if function is _bernoulli and means.max() > 1:
        raise ValueError(
            f"bernoulli noise needs costs of at most 1, and one is {means.max():g}: divide the "
            "costs by the largest, or use uniform noise"
        )
    if callable(noise):
        _require_unbiased(bound, means)
    if isinstance(env, FiniteEnv):
        return env._with_noise(bound)  # type: ignore[return-value]
    return dataclasses.replace(env, _noise=bound)


def _some_means(env: FiniteEnv | FunctionEnv) -> np.ndarray:
    """A few of the problem's costs, from the least to the largest that are known."""
    costs: Any
    if isinstance(env, FiniteEnv):
        costs = np.asarray(env.costs if env._move_costs is None else env._move_costs)
        costs = costs[np.asarray(env.space.mask)]
    else:
        start = env.reset(jax.random.key(0))
        costs = [env._mean_cost(start, a) for a in jnp.flatnonzero(env.action_mask(start))]
    return np.quantile(costs, np.linspace(0, 1, _CHECKED_MEANS), method="nearest")


def _require_unbiased(noise: Any, means: np.ndarray) -> None:
    keys = jax.random.split(jax.random.key(0), _DRAWS)
    for mean in np.unique(means):
        paid = np.asarray(jax.vmap(noise, (0, None))(keys, jnp.asarray(mean, float)), np.float64)
        if paid.shape != (_DRAWS,) or not (np.isfinite(paid) & (paid >= 0)).all():
            raise ValueError(f"noise(key, {mean:g}) must be one finite number that is at least 0")
        # The second term allows for an outcome too rare for the sample.
        slack = _STANDARD_ERRORS * paid.std() / np.sqrt(_DRAWS) + 1e-4 * means.max()
        if abs(paid.mean() - mean) > slack:
            raise ValueError(
                f"noise(key, {mean:g}) averages {paid.mean():g}; it must keep the mean, "
                "against which regret is measured"
            )
