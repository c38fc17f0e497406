"""Small tabular problems from the literature on exploration."""

from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxssp._core._arguments import integer, real
from jaxssp.envs._checks import require_size
from jaxssp.envs._families._generators import generator
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._readers._arrays import from_arrays


def random_mdp(key: jax.Array | int = 0, num_states: int = 8, num_actions: int = 2) -> FiniteEnv:
    """A tabular problem with uniform random costs, and rows of uniform random weights.

    The goal comes on top of the `num_states` states.
    """
    rng = generator(key, "envs.random_mdp")
    shape = integer("num_states", num_states), integer("num_actions", num_actions)
    require_size("the transitions", *shape, num_states + 1)
    weights = rng.random((*shape, num_states + 1))
    return from_arrays(weights / weights.sum(-1, keepdims=True), rng.random(shape), layout="SAS")


def chain(key: jax.Array | int = 0, length: int = 10, *, slip: float = 0.1) -> FiniteEnv:
    """A chain that needs deep exploration: random play gets through about once in 2^length tries.

    In each state one action gives up, which ends the episode at cost 1. The other costs
    1 / (4·length) and moves on, or with probability `slip` stays. The key draws which is which.
    """
    rng = generator(key, "envs.chain")
    states = np.arange(integer("length", length, high=2**20))
    slip = real("slip", slip, 0, 0.5)
    onward = 2 * states + (rng.random(length) < 0.5)
    pairs = np.concatenate([onward, onward, onward ^ 1])
    targets = np.concatenate([states + 1, states, np.full(length, length)])
    rows = sparse.coo_array((np.repeat([1 - slip, slip, 1], length), (pairs, targets)))
    costs = np.ones(2 * length)
    costs[onward] = 1 / (4 * length)
    return from_arrays(rows, costs.reshape(length, 2), layout="SAS")


def deep_sea(key: jax.Array | int = 0, size: int = 20, *, slip: float = 0.05) -> FiniteEnv:
    """The deep sea (after Osband et al. 2017): one good path among 2^size.

    An episode starts in the top left corner, and each step goes down a row. Left is free. Right
    costs 0.01 / size, and stays in its column with probability `slip`. Leaving the last row costs 1
    more, but only `slip` more by going right in its last column. Row r has r + 1 states, from left
    to right. The key draws which action is which in each state.

    >>> deep_sea(size=4)
    FiniteEnv(num_states=10, num_actions=2, dim=20, one-hot)
    """
    rng = generator(key, "envs.deep_sea")
    row, column = np.tril_indices(integer("size", size, high=2**10))
    slip, states = real("slip", slip, 0, 0.5), np.arange(len(row))
    right, is_last = 2 * states + (rng.random(len(row)) < 0.5), row == size - 1
    below = states + row + 1
    targets = np.where(is_last, len(row), [below + 1, below, below - (column > 0)]).ravel()
    pairs = np.concatenate([right, right, right ^ 1])
    rows = sparse.coo_array((np.repeat([1 - slip, slip, 1], len(row)), (pairs, targets)))
    costs = np.repeat(is_last, 2).astype(float)
    costs[right[-1]] = slip
    costs[right] += 0.01 / size
    return from_arrays(rows, costs.reshape(-1, 2), layout="SAS")


def lottery(
    key: jax.Array | int = 0,
    stops: int = 33,
    *,
    distance: int = 0,
    fare: float = 13.0,
    chance: float = 0.1,
    walk: float = 0.05,
) -> FiniteEnv:
    """A sure taxi, or a bus that is cheaper on average but may look worse after a few tries.

    At each stop, the taxi costs `fare` and reaches the goal. Waiting costs 1, and reaches it with
    probability `chance`. An episode starts `distance` steps from a stop, which is drawn uniformly.
    Each of those steps costs `walk`, and a taxi from there costs `fare` plus the rest of the walk.
    The states on the way come first. The key draws which action is which in each state.

    >>> import jaxssp
    >>> round(jaxssp.solve(lottery(stops=1, distance=40, fare=12)).initial_value, 6)
    12.0
    """
    rng = generator(key, "envs.lottery")
    stops, distance = integer("stops", stops, high=2**20), integer("distance", distance, 0, 2**20)
    fare, walk = real("fare", fare), real("walk", walk)
    chance, goal = real("chance", chance, 0, 1), distance + stops
    states = np.arange(goal)
    way, ends = states[:distance], states[distance:]
    taxi = 2 * states + (rng.random(goal) < 0.5)
    moves: list[tuple[Any, ...]] = [  # Pairs, their next states, and the probability of each.
        (taxi, goal, 1),
        (taxi[ends] ^ 1, goal, chance),
        (taxi[ends] ^ 1, ends, 1 - chance),
        (taxi[way[:-1]] ^ 1, way[1:], 1),
        (taxi[way[-1:], None] ^ 1, ends, 1 / stops),
    ]
    parts = ([x.ravel() for x in np.broadcast_arrays(*move)] for move in moves)
    pairs, targets, chances = map(np.concatenate, zip(*parts, strict=True))
    costs = np.repeat(np.where(states < distance, walk, 1.0), 2)
    costs[taxi] = fare + walk * np.maximum(distance - states, 0)
    rows, initial = sparse.coo_array((chances, (pairs, targets))), np.full(stops, 1 / stops)
    return from_arrays(rows, costs.reshape(-1, 2), 0 if distance else initial, layout="SAS")
