"""A linear problem whose goal is many steps away."""

import jax
import numpy as np

from jaxssp._core._arguments import integer, real
from jaxssp.envs._checks import require_size
from jaxssp.envs._families._generators import generator
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._readers._factors import from_factors

MAX_STATES = 2**20
_COSTS, _CLIMBS = (1.0, 0.5), (0.9, 0.3)  # Of a level's better action, and of its cheaper one.
_LARGEST_SHARE = 0.2


def hidden_chain(
    key: jax.Array | int = 0,
    *,
    length: int = 8,
    num_states: int = 64,
    slowness: float = 1.0,
    unevenness: float = 1.0,
) -> FiniteEnv:
    """A deep problem that is exactly linear, with d = 2·`length` whatever the number of states.

    The states are divided evenly among hidden levels, and the goal lies above the last. A state
    acts as its own level, or with a chance of up to 0.2 as the one below. Its features are those
    chances, with a copy for each of two actions. On each level one action costs 1 and climbs with
    chance 0.9, and the other costs 0.5 and climbs with chance 0.3. Else the level falls by one, if
    it can. The next state is uniform within its level, and an episode starts in state 0.

    Args:
        key: It draws each state's chances, and which action is which.
        length: The number of levels.
        num_states: From `length` to 2²⁰.
        slowness: It divides the costs, the chances of leaving a level, and those of acting as the
            one below. T* grows in proportion to it, while B* stays nearly the same. From about
            16, a fall of two levels is so rare that runs warn of the sampler's resolution.
        unevenness: Each action of each level is slower again, by its own factor from 1 to this.
            That divides its variance of V*(s') by about as much.

    >>> hidden_chain(length=3, num_states=300)
    FiniteEnv(num_states=300, num_actions=2, dim=6)
    """
    rng = generator(key, "envs.hidden_chain")
    length = integer("length", length, high=2**10)
    states = integer("num_states", num_states, low=length, high=MAX_STATES)
    slowness, unevenness = real("slowness", slowness, low=1), real("unevenness", unevenness, low=1)
    require_size("the features", states, 2, 2 * length)

    # These come first, so that a key gives the same levels for any number of states.
    is_better = (rng.random(length) < 0.5) == np.array([[True], [False]])  # [2, levels]
    rates = 1 / (slowness * unevenness ** rng.random((2, length)))
    climbs = np.where(is_better, *_CLIMBS)[..., None]
    levels, one_hot = np.arange(length), np.eye(length + 1)
    leaving = climbs * one_hot[levels + 1] + (1 - climbs) * one_hot[np.maximum(levels - 1, 0)]
    moves = rates[..., None] * leaving + (1 - rates[..., None]) * one_hot[levels]

    level_of = np.arange(states) * length // states
    shares = _LARGEST_SHARE * rng.random((states, 1)) * rates.min(axis=0)[level_of, None]
    seen = (1 - shares) * one_hot[level_of] + shares * one_hot[np.maximum(level_of - 1, 0)]
    targets = np.append(level_of, length)
    mu = moves.reshape(2 * length, -1).T[targets] / np.bincount(targets)[targets, None]
    costs = rates * np.where(is_better, *_COSTS)
    return from_factors(np.kron(np.eye(2), seen[:, None, :length]), costs.ravel(), mu)
