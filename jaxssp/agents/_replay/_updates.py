"""The two kinds of weights that replay learns, and how each takes in a batch of errors.

A batch is a stretch of steps and then one new step. The steps of a stretch are alike, so their
changes would add up and overshoot. Each is divided by how much the others share its features.
"""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import MAX_INT32
from jaxssp._core._numerics import or_one
from jaxssp._core._tree import pytree, take
from jaxssp.agents.blocks import SparseWeights, cholesky_and_inverse, fold, matmul, once, select
from jaxssp.envs._spaces import Space, State

REPLAY_RATE = 0.6
DAMPING = 0.5
SPARSE_OWN_RATE = 0.4
SPARSE_SLOWING = 0.01
WHITENED_OWN_RATE = 0.2
WHITENED_SLOWING_TIME = 10_000
WHITENING_FLOOR = 0.02  # Directions with less than this share of the variance are left as they are.


@pytree
class SparseModel:
    """Each weight moves by the mean error of the steps that have its feature."""

    weights: SparseWeights
    replays: Array  # [d] uint32: how often each weight has been replayed.

    @classmethod
    def empty(cls, space: Space) -> Self:
        return cls(SparseWeights.zeros(space), jnp.zeros(space.dim, jnp.uint32))

    @property
    def next_fit(self) -> int:
        return MAX_INT32  # Never.

    def read(self, space: Space, state: State) -> Any:
        return SparseWeights.read(space, state)

    def predict(self, features: Any) -> Array:
        return self.weights.predict(features)

    def refitted(self, steps: Array) -> Self:
        return self

    def updated(
        self, features: Any, actions: Array, errors: Array, valid: Array, time: Array
    ) -> "SparseModel":
        weights = self.weights.including(newest := take(features, -1), valid[-1])
        places = weights.places(features, actions)
        # `once` finishes reading `replays` before the update, or XLA would copy the whole table.
        before, places, errors = once((self.replays[places[:-1]], places, errors))
        replays = self.replays.at[places[:-1]].add(valid[:-1, None].astype(jnp.uint32))
        after = replays[places[:-1]]
        sharers = (after - before).astype(float)
        slowing = SPARSE_SLOWING * jnp.sqrt(after.astype(float))
        rates = REPLAY_RATE / (sharers + DAMPING + slowing)
        if weights.squared_norm is not None:
            rates *= weights.shares(places, features)[:-1]
        rates = jnp.vstack([rates, SPARSE_OWN_RATE * weights.shares(places[-1], newest)])
        return SparseModel(weights.add(places, rates * errors[:, None], valid[:, None]), replays)


@pytree
class WhitenedModel:
    """A step moves the weights along Pφ, where P damps the directions in which φ varies most."""

    weights: Array  # [A, k]
    gram: Array  # [k, k] Σ φφᵀ over all actions. Only P reads it, so rounding does no harm.
    whitening: Array  # [k, k] P = (I + Σ φφᵀ / (0.02 Σ ‖φ‖²))⁻¹
    next_fit: Array  # [] int32: the step after which P is due again.

    @classmethod
    def empty(cls, space: Any) -> Self:
        size = space.structure.size
        weights = jnp.zeros((space.num_actions, size))
        return cls(weights, jnp.zeros((size, size)), jnp.eye(size), jnp.int32(0))

    def read(self, space: Space, state: State) -> Array:
        return space.compact(state)[:, 0]

    def predict(self, features: Array) -> Array:
        if features.ndim == 1:
            return (self.weights * features).sum(axis=1)
        return matmul(features, self.weights.T)

    def refitted(self, steps: Array) -> "WhitenedModel":
        scaled = self.gram / (WHITENING_FLOOR * or_one(jnp.trace(self.gram)))
        _, root = cholesky_and_inverse(jnp.eye(len(scaled)) + scaled)
        wait = jnp.minimum(steps // 4 + 100, MAX_INT32 - steps)
        return WhitenedModel(self.weights, self.gram, matmul(root.T, root), steps + wait)

    def updated(
        self, features: Array, actions: Array, errors: Array, valid: Array, time: Array
    ) -> "WhitenedModel":
        directions = matmul(features, self.whitening)
        # [i, j] How far a move along the direction of step i shifts the Q of step j.
        shifts = matmul(directions, features.T)
        own = jnp.diagonal(shifts)
        is_shared = (actions[:-1, None] == actions[:-1]) & valid[:-1]
        sharers = fold(jnp.add, jnp.where(is_shared, jnp.abs(shifts[:-1, :-1]), 0), axis=1)
        rates = jnp.append(
            REPLAY_RATE / or_one(sharers + DAMPING * own[:-1]), WHITENED_OWN_RATE / or_one(own[-1])
        )
        lengths = rates * errors / jnp.sqrt(1 + time / WHITENED_SLOWING_TIME)
        is_own = valid & (actions == jnp.arange(len(self.weights))[:, None])
        weights = self.weights + matmul(jnp.where(is_own, lengths, 0), directions)
        gram = self.gram + features[-1, :, None] * features[-1]
        weights, gram = select(valid[-1], (weights, gram), (self.weights, self.gram))
        return WhitenedModel(weights, gram, self.whitening, self.next_fit)
