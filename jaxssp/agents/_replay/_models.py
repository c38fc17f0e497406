"""The two kinds of weights that replay learns, each with tallies of what it has seen.

`moved` takes the errors of a stretch of steps and then of one new step. The steps of a stretch are
alike, so their changes would add up and overshoot. Each is divided by how much the others share
its features, and by its `slowing`. `tallied` counts a real step, with its cost and squared error.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import MAX_INT32
from jaxssp._core._numerics import diagonal_sum, or_one
from jaxssp._core._tree import pytree, take
from jaxssp.agents._outlook import Estimates
from jaxssp.agents.blocks import (
    SparseWeights,
    Sum,
    cholesky_and_inverse,
    fold,
    matmul,
    once,
)
from jaxssp.envs._spaces import Space, State

REPLAY_RATE = 0.6
DAMPING = 0.5
SPARSE_OWN_RATE = 0.4
WHITENED_OWN_RATE = 0.2
WHITENING_FLOOR = 0.02  # Directions with less than this share of the variance are left as they are.
_ROUNDING = 4  # Times the precision and a Gram matrix's trace: the ridge that keeps it positive.


def read(space: Space, state: State) -> Any:
    """The features of `state`, as the models take them."""
    if space.structure.active is None:
        return space.compact(state)[:, 0]
    return SparseWeights.read(space, state)


def sparse_estimates(weights: SparseWeights, tallies: Array, row: Any) -> Estimates:
    """Each tally is divided by 1 + n for its own weight, and then averaged over the active ones."""
    indices = row[0] if isinstance(row, tuple) else row
    table = tallies.reshape(-1, weights.num_actions, 3)
    counts, costs, squares = jnp.unstack(jnp.take(table, indices, axis=0, mode="clip"), axis=-1)
    presence = _presence(row)
    shares = (presence / or_one(fold(jnp.add, presence, -1))[..., None])[..., None] / (1 + counts)
    means = (fold(jnp.add, x, -2) for x in (shares, shares * costs, shares * squares))
    return Estimates.of(weights.predict(row), *means)


def dense_estimates(weights: Array, tallies: Array, inverse: Array, features: Array) -> Estimates:
    """The tallies are ridge regressions on ψ = φ / ‖φ‖, and x = ψᵀΛ⁻¹ψ."""
    size, batch = features.shape[-1], features.shape[:-1]
    rows = features.reshape(-1, size)
    norms = or_one(jnp.sqrt(fold(jnp.add, rows**2, -1)))[:, None]
    gains = matmul(inverse.reshape(-1, size), (rows / norms).T).reshape(len(weights), size, -1)
    novelty = fold(jnp.add, gains * (rows / norms).T, 1).T
    fits = matmul(rows, jnp.vstack([weights, *tallies]).T)
    widened, costs, squares = jnp.split(fits, 3, axis=1)
    parts = widened, novelty, costs / norms, squares / norms
    return Estimates.of(*(part.reshape(*batch, -1) for part in parts))


def _presence(row: Any) -> Array:
    """[..., m] How much a step counts for each of its features: 1 for the largest."""
    if not isinstance(row, tuple):
        return jnp.ones(row.shape)
    sizes = jnp.abs(row[1])
    return (sizes / or_one(fold(jnp.maximum, sizes, -1))[..., None]) ** 2


@pytree
class SparseModel:
    """Each weight moves by the mean error of the steps that have its feature."""

    weights: SparseWeights
    tallies: Array  # [d, 3] For each weight, its real steps n, their Σ c and their Σ δ².
    replays: Array  # [d] uint32: how often each weight has been replayed. It may wrap.

    @classmethod
    def empty(cls, space: Space) -> Self:
        tallies, replays = jnp.zeros((space.dim, 3)), jnp.zeros(space.dim, jnp.uint32)
        return cls(SparseWeights.zeros(space), tallies, replays)

    @property
    def next_fit(self) -> int:
        return MAX_INT32  # Never.

    def predict(self, features: Any) -> Array:
        return self.weights.predict(features)

    def estimates(self, features: Any) -> Estimates:
        return sparse_estimates(self.weights, self.tallies, features)

    def refitted(self, steps: Array) -> Self:
        return self

    def expecting(self, value: Array, features: Any) -> "SparseModel":
        """The model in which a state like this one has Q = `value`, if it has never been met."""
        if isinstance(features, tuple):
            value *= features[1].sum() / or_one(jnp.abs(features[1]).sum()) ** 2
        values = jnp.where(self.tallies[:, 0] == 0, value, self.weights.values)
        return dataclasses.replace(self, weights=dataclasses.replace(self.weights, values=values))

    def moved(
        self, features: Any, actions: Array, errors: Array, slowing: Array, valid: Array
    ) -> "SparseModel":
        weights = self.weights.including(newest := take(features, -1), valid[-1])
        places = weights.places(features, actions)
        # `once` finishes reading `replays` before the update, or XLA would copy the whole table.
        before, places, errors = once((self.replays[places[:-1]], places, errors))
        replays = self.replays.at[places[:-1]].add(valid[:-1, None].astype(jnp.uint32))
        sharers = (replays[places[:-1]] - before).astype(float)
        rates = REPLAY_RATE / (sharers + DAMPING + slowing[:-1, None])
        if weights.squared_norm is not None:
            rates *= weights.shares(places, features)[:-1]
        own_rate = SPARSE_OWN_RATE / (1 + slowing[-1]) * weights.shares(places[-1], newest)
        changes = jnp.vstack([rates, own_rate]) * errors[:, None]
        return SparseModel(weights.add(places, changes, valid[:, None]), self.tallies, replays)

    def tallied(self, features: Any, action: Array, terms: Array, valid: Array) -> "SparseModel":
        places = self.weights.places(features, action)
        # An index that is repeated counts once.
        presence = _presence(features) * self.weights.shares(places)
        places = jnp.where(valid, places, len(self.tallies))
        tallies = self.tallies.at[places].add(presence[:, None] * jnp.append(1, terms), mode="drop")
        return dataclasses.replace(self, tallies=tallies)


@pytree
class WhitenedModel:
    """A step moves the weights along Pφ, where P damps the directions in which φ varies most."""

    weights: Array  # [A, k]
    tallies: Array  # [2, A, k] The fits of c and of δ² on ψ = φ / ‖φ‖.
    grams: Sum  # [A, k, k] Σ ψψᵀ
    inverse: Array  # [A, k, k] Λ⁻¹ = (I + Σ ψψᵀ)⁻¹, kept up at each step. A fit ends its drift.
    whitening: Array  # [k, k] P = (I + Σ ψψᵀ / 0.02 t)⁻¹, summed over all actions.
    next_fit: Array  # [] int32: the step after which a fit is due again.

    @classmethod
    def empty(cls, space: Any) -> Self:
        actions, size = space.num_actions, space.structure.size
        return cls(
            weights=jnp.zeros((actions, size)),
            tallies=jnp.zeros((2, actions, size)),
            grams=Sum.zeros(actions, size, size),
            inverse=jnp.tile(jnp.eye(size), (actions, 1, 1)),
            whitening=jnp.eye(size),
            next_fit=jnp.int32(0),
        )

    def predict(self, features: Array) -> Array:
        return matmul(features, self.weights.T)

    def estimates(self, features: Array) -> Estimates:
        return dense_estimates(self.weights, self.tallies, self.inverse, features)

    def refitted(self, steps: Array) -> "WhitenedModel":
        grams, pooled = self.grams.value, self.grams.value.sum(axis=0)
        pooled /= WHITENING_FLOOR * or_one(diagonal_sum(pooled))
        inverses = jax.vmap(_ridged_inverse)(jnp.vstack([grams, pooled[None]]))
        wait = jnp.minimum(steps // 4 + 100, MAX_INT32 - steps)
        return dataclasses.replace(
            self, inverse=inverses[:-1], whitening=inverses[-1], next_fit=steps + wait
        )

    def moved(
        self, features: Array, actions: Array, errors: Array, slowing: Array, valid: Array
    ) -> "WhitenedModel":
        directions = matmul(features, self.whitening)
        # [i, j] How far a move along the direction of step i shifts the Q of step j.
        shifts = matmul(directions, features.T)
        own = jnp.diagonal(shifts)
        is_shared = (actions[:-1, None] == actions[:-1]) & valid[:-1]
        sharers = fold(jnp.add, jnp.where(is_shared, jnp.abs(shifts[:-1, :-1]), 0), axis=1)
        rates = jnp.append(
            REPLAY_RATE / or_one(sharers + (DAMPING + slowing[:-1]) * own[:-1]),
            WHITENED_OWN_RATE / or_one((1 + slowing[-1]) * own[-1]),
        )
        is_own = valid & (actions == jnp.arange(len(self.weights))[:, None])
        weights = self.weights + matmul(jnp.where(is_own, rates * errors, 0), directions)
        return dataclasses.replace(self, weights=jnp.where(valid.any(), weights, self.weights))

    def tallied(
        self, features: Array, action: Array, terms: Array, valid: Array
    ) -> "WhitenedModel":
        """One step of recursive least squares."""
        unit = features / or_one(jnp.sqrt(fold(jnp.add, features**2)))
        gain = fold(jnp.add, self.inverse[action] * unit[:, None])
        errors = terms - fold(jnp.add, self.tallies[:, action] * unit, -1)
        unit, gain, errors = once((unit, gain, errors))
        damped = gain / (1 + jnp.maximum(fold(jnp.add, gain * unit), 0))
        place = jnp.where(valid, action, len(self.weights))
        return dataclasses.replace(
            self,
            tallies=self.tallies.at[:, place].add(errors[:, None] * damped, mode="drop"),
            grams=self.grams.add_at(action, unit[:, None] * unit, valid),
            inverse=self.inverse.at[place].add(-damped[:, None] * gain, mode="drop"),
        )


def _ridged_inverse(gram: Array) -> Array:
    ridge = jnp.maximum(_ROUNDING * jnp.finfo(gram.dtype).eps * diagonal_sum(gram), 1)
    _, root = cholesky_and_inverse(gram + ridge * jnp.eye(len(gram)))
    return matmul(root.T, root)
