"""Families of exactly linear problems."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxssp._core._arguments import integer, is_typed_key, real, require_concrete, require_key
from jaxssp.envs._checks import require_size
from jaxssp.envs._finite import FiniteEnv, from_model
from jaxssp.envs._readers._factors import factored_model, from_factors
from jaxssp.envs._readers._mixtures import from_mixture


def generator(key: Any, caller: str) -> np.random.Generator:
    """A host generator for a JAX key, or for the seed of one.

    Callers draw uniforms only: that stream is the same in any precision and library version.
    """
    require_concrete(caller, key)
    if np.ndim(key) == 0 and not is_typed_key(key):
        key = jax.random.key(np.uint32(integer("the seed", key, low=0, high=2**32 - 1)))
    require_key(f"the key of {caller}", key, "A whole number will do. For many, use envs.stack.")
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def simplex(rng: np.random.Generator, *shape: int, power: float = 1.0) -> np.ndarray:
    """Random distributions along the last axis: uniform at power 1, more peaked above it."""
    weights = (-np.log1p(-rng.random(shape))) ** power
    return weights / weights.sum(axis=-1, keepdims=True)


def _mixture(
    rng: np.random.Generator,
    sizes: tuple[int, int],
    costs: np.ndarray,
    goal_probabilities: np.ndarray,
) -> FiniteEnv:
    """A linear SSP whose pairs are random mixtures of d hubs, each with its own cost and moves."""
    states, actions = integer("num_states", sizes[0]), integer("num_actions", sizes[1])
    require_size("the features", states, actions, len(costs))
    features = simplex(rng, states, actions, len(costs), power=2.0)
    moves = simplex(rng, len(costs), states).T * (1 - goal_probabilities)
    return from_factors(features, costs, np.vstack([moves, goal_probabilities]))


def random_linear(
    key: jax.Array | int = 0,
    num_states: int = 32,
    num_actions: int = 4,
    dim: int = 8,
    *,
    goal_probability: float = 0.15,
) -> FiniteEnv:
    """A random linear SSP that meets every assumption, and in which every policy is proper.

    Features lie on the simplex. Coordinate i has a cost in [0.2, 1] and reaches the goal with
    between a third and five thirds of `goal_probability`. Taking the cheapest action is often
    nearly optimal here, so low regret is weak evidence of learning the transitions.

    >>> random_linear(jax.random.key(0), num_states=5, num_actions=2, dim=3)
    FiniteEnv(num_states=5, num_actions=2, dim=3)
    """
    rng = generator(key, "envs.random_linear")
    dim = integer("dim", dim, high=2**14)
    mean = real("goal_probability", goal_probability, 0, 0.6, exclusive=True)
    costs = 0.2 + 0.8 * rng.random(dim)
    return _mixture(rng, (num_states, num_actions), costs, mean * (1 + 4 * rng.random(dim)) / 3)


def detour(
    key: jax.Array | int = 0,
    num_states: int = 6,
    num_actions: int = 3,
    dim: int = 3,
    *,
    slowness: float = 1.0,
) -> FiniteEnv:
    """A random linear SSP on which the cheapest action is a poor one, and T* is adjustable.

    Features lie on the simplex, and its corners are of three kinds in turn: cheap and slow to the
    goal, dearer and quick, dearest and middling. `slowness` divides both the costs and the chances
    of the goal, so T* grows in proportion to it while B* stays between 1 and 4.
    """
    rng = generator(key, "envs.detour")
    kinds = np.arange(integer("dim", dim, low=2, high=2**14)) % 3
    rate = 1 / real("slowness", slowness, low=1)
    costs, goal_probabilities = np.array([[0.5, 0.7, 0.9], [0.15, 0.6, 0.3]])[:, kinds] * rate
    return _mixture(rng, (num_states, num_actions), costs, goal_probabilities)


def lower_bound(
    key: jax.Array | int = 0,
    dim: int = 5,
    *,
    b_star: float = 3.0,
    delta: float | None = None,
    slowness: float = 1.0,
) -> FiniteEnv:
    """The hard instance behind the Ω(d B* √K) lower bound, after Min et al. (2021).

    One state, unit costs, and an action for each a ∈ {±1}^(d−1), with φ = (1, a) / √d and
    P(goal | a) = 1/B* − Δ + aᵀz. The key draws the hidden z from {±Δ / (d − 1)}^(d−1).
    Δ must be below 1 / (2B*). By default it is 1/12, and from B* = 6 on it is 1 / (4B*).

    `slowness` divides the cost and the chances of the goal. T* grows in proportion to it, while B*
    and the need to explore stay.

    It is also a linear mixture with θ = (z, 1), whose `bases` it carries for `levis`.
    """
    rng = generator(key, "envs.lower_bound")
    dim = integer("dim", dim, low=2, high=16)
    b_star = real("b_star", b_star, low=1)
    limit = 1 / (2 * b_star)
    if delta is None:
        delta = 1 / 12 if limit > 1 / 12 else limit / 2
    delta = real("delta", delta, high=0.5, exclusive=True)
    if delta >= limit:
        raise ValueError(
            f"delta is {delta:g}, and must be below 1 / (2 b_star) = {limit:g}: lower delta, or "
            f"pass a b_star below {1 / (2 * delta):g}"
        )
    bits = np.arange(2 ** (dim - 1))[:, None] >> np.arange(dim - 1)[::-1] & 1
    features = np.insert(2.0 * bits - 1, 0, 1.0, axis=1) / np.sqrt(dim)
    hidden = np.where(rng.random(dim - 1) < 0.5, -1, 1) * delta / (dim - 1)
    one = np.sqrt(dim) * np.eye(dim)[0]  # φᵀone = 1
    goal = np.sqrt(dim) * np.append(1 / b_star - delta, hidden)
    rate = 1 / real("slowness", slowness, low=1)
    model = factored_model(features[None], one * rate, np.stack([one - goal * rate, goal * rate]))
    exits = np.vstack([2.0 * bits.T - 1, np.full(len(bits), 1 / b_star - delta)]) * rate
    stays = np.eye(dim)[:, -1:] - exits
    return from_model(dataclasses.replace(model, bases=np.stack([stays, exits], -1)[:, None]))


def random_mixture(
    key: jax.Array | int = 0,
    num_states: int = 16,
    num_actions: int = 4,
    dim: int = 4,
    *,
    goal_probability: float = 0.15,
) -> FiniteEnv:
    """A random linear mixture of `dim` bases, for `levis`. To other agents it is a plain table.

    Each basis is a problem of its own, in which a pair reaches the goal with about
    `goal_probability` on average, and in which every policy is proper. θ lies on the simplex. The
    costs are from 0.8 to 1, so the best action depends mostly on θ.

    >>> random_mixture(dim=3).bases.shape
    (3, 16, 4, 17)
    """
    rng = generator(key, "envs.random_mixture")
    states, actions = integer("num_states", num_states), integer("num_actions", num_actions)
    shape = integer("dim", dim), states, actions
    require_size("the bases", *shape, states + 1)
    mean = real("goal_probability", goal_probability, 0, 0.3, exclusive=True)
    theta, costs = simplex(rng, dim), 0.8 + 0.2 * rng.random((states, actions))
    exits = mean * (0.1 + 2.7 * rng.random((*shape, 1)) ** 2)
    moves = simplex(rng, *shape, states, power=2.0) * (1 - exits)
    return from_mixture(np.concatenate([moves, exits], axis=-1), theta, costs)
