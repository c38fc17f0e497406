"""Two searches for the most optimistic point of a confidence set."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxssp._core._loops import varying
from jaxssp._core._numerics import diagonal_sum, small_matmul
from jaxssp._core._tree import Scalar, pytree, take
from jaxssp.agents._horizon_free._confidence_set import ConfidenceSet
from jaxssp.agents.blocks import (
    cholesky_and_inverse,
    fold,
    iterate,
    least_index,
    matmul,
    once,
    select,
)
from jaxssp.envs._spaces import Space, State

_LEAST_CENTRING_STEPS = 5
_CENTRED = 0.01  # A step this short, where the set is a unit ball, ends the centring.
_PUSH = 1.0
_PENALTY = 4.0  # In the local frame, multipliers are near 1, so this penalty is exact.
_MARGIN = 0.01  # The penalty starts this far inside, so that iterates cross into the set.
_FIRST_RATE, _LAST_RATE = 0.3, 0.02
_NET_BLOCK = 2048


@pytree
class Candidate:
    """A point, or a batch of them, and how good it is."""

    weights: Array  # [d]
    value: Array  # [] min_a φ(s, a)ᵀw before clipping, which breaks the ties at V = 0.
    violation: Array  # [] At most 0 inside the set.

    def beats(self, other: "Candidate") -> Array:
        """Whether this is the better point: by value if both are in the set, else by violation."""
        inside = (self.violation <= 0) & (other.violation <= 0)
        return jnp.where(inside, self.value < other.value, self.violation < other.violation)


@pytree
class Actions:
    """The actions of the state whose value the search minimises."""

    features: Array  # [A, d] Zero for an unavailable action.
    available: Array  # [A] bool

    @classmethod
    def at(cls, space: Space, state: State) -> Self:
        available = space.action_mask(state)
        return cls(jnp.where(available[:, None], space.features(state), 0), available)

    def q_values(self, weights: Array) -> Array:
        """[n, A], for weights [n, d]."""
        return jnp.where(self.available, small_matmul(weights, self.features.T), jnp.inf)


@pytree
class _Descent:
    offsets: Array  # [starts, d] From each start, in its own frame.
    adam: optax.OptState
    best: Candidate  # [starts]


@pytree
class _Centring:
    weights: Array  # [d]
    squared_move: Array  # [] Of the last step, in its frame.
    steps: Array  # [] int32


def _best(batch: Candidate) -> Candidate:
    batch = once(batch)
    inside = batch.violation <= 0
    violation = jnp.nan_to_num(batch.violation, nan=jnp.inf)
    return take(
        batch,
        jnp.argmin(jnp.where(inside.any(), jnp.where(inside, batch.value, jnp.inf), violation)),
    )


def _judge(omega: ConfidenceSet, here: Actions, weights: Array) -> Candidate:
    return Candidate(weights, fold(jnp.minimum, here.q_values(weights).T), omega.violation(weights))


def net_side(dim: int, radius: float, resolution: float) -> int:
    """Points on each axis of the cubic net that covers a ball of radius `radius`·√d."""
    return 2 * math.floor(radius * math.sqrt(dim) / resolution) + 1


def grid_search(omega: ConfidenceSet, here: Actions, resolution: float, side: int) -> Candidate:
    """Try every point of a cubic net with `side` points an axis, `resolution`·max(B, 1) apart."""
    spacing = resolution * jnp.maximum(omega.bound, 1)
    shape = (side,) * omega.directions.shape[1]

    def block(number: Array, best: Candidate) -> Candidate:
        indices = jnp.minimum(number * _NET_BLOCK + jnp.arange(_NET_BLOCK), math.prod(shape) - 1)
        offsets = jnp.stack(jnp.unravel_index(indices, shape), axis=1) - side // 2
        found = _best(_judge(omega, here, offsets * spacing))
        return select(found.beats(best), found, best)

    nothing = Candidate(jnp.zeros(len(shape)), jnp.array(jnp.inf, float), jnp.array(jnp.inf, float))
    return lax.fori_loop(0, -(-math.prod(shape) // _NET_BLOCK), block, varying(nothing, omega))


def _local_frame(omega: ConfidenceSet, weights: Array) -> tuple[Array, Array]:
    """Linearise the constraints at `weights` [d].

    Returns a basis [d, d] in whose coordinates the set is roughly a unit ball, and in those the
    Gauss–Newton step toward its centre. The basis is long along the nearly singular direction of
    I − J, where J is the backup's Jacobian, so the search does not slow down as T* grows.
    """
    at = omega.evaluate(weights[None])
    total, allowed = at.total[0], at.allowed[0]
    rows = omega.total_slopes(at) / allowed
    share = len(rows) / len(total)
    metric = share * matmul(rows, rows.T)
    jitter = 16 * jnp.finfo(metric.dtype).eps * diagonal_sum(metric)
    _, basis = cholesky_and_inverse(metric + (omega.radius**-2 + jitter) * jnp.eye(len(metric)))
    pull = share * matmul(rows, total / allowed)
    return basis, -matmul(basis, pull)


def _centre(omega: ConfidenceSet, start: Array) -> Array:
    """[d] A point near the centre of the set, by Gauss–Newton steps from `start`.

    Each step lifts only a few more states above V's clipping at 0. So a problem needs about as many
    steps as its goal is deep, which is at most d.
    """

    def step(last: _Centring) -> _Centring:
        basis, move = _local_frame(omega, last.weights)
        length = once(fold(jnp.add, move**2))
        return _Centring(last.weights + matmul(basis.T, move), length, last.steps + 1)

    def is_done(last: _Centring) -> Array:
        return (last.steps >= _LEAST_CENTRING_STEPS) & (last.squared_move < _CENTRED**2)

    first = varying(_Centring(start, jnp.zeros(()), jnp.int32(0)), omega)
    return iterate(step, first, is_done, max(2 * len(start) - 1, _LEAST_CENTRING_STEPS)).weights


def _unit(vectors: Array) -> Array:
    return vectors * lax.rsqrt(fold(jnp.add, vectors.T**2) + 1e-30)[:, None]


def gradient_search(
    omega: ConfidenceSet, here: Actions, previous: Array, steps: Scalar
) -> Candidate:
    """Run Adam on an exact penalty from several starts, and keep the best point that was visited.

    The set's lower edge has a basin for each policy that might be the best. So the starts are the
    centre, pushed toward each action and toward the least explored pair; the previous
    plan; and w = 0. The region where V is clipped to 0 lies behind a kink, and a search that misses
    it doubles B without cause.
    """
    actions, dim = here.features.shape
    zero = varying(jnp.zeros(dim), omega)
    centre = _centre(omega, zero)

    # At w = 0, V is 0 everywhere, so the frame there is that of a plain ridge regression.
    ridge = _local_frame(omega, zero)[0]
    toward = jnp.vstack([small_matmul(here.features, ridge.T), omega.widest(ridge)])
    pushes = small_matmul(_unit(toward), ridge)
    origins = jnp.vstack([jnp.nan_to_num(centre) - _PUSH * pushes, zero, previous])
    bases = jax.vmap(lambda w: _local_frame(omega, w)[0])(origins)
    own_action = jnp.arange(len(origins))

    def in_basis(gradients: Array) -> Array:
        return fold(jnp.add, bases * gradients[:, None], axis=2)

    optimizer = optax.scale_by_adam(b1=0.7, b2=0.99)

    def descend(number: Array, descent: _Descent) -> _Descent:
        weights = origins + fold(jnp.add, descent.offsets[..., None] * bases, axis=1)
        at, norm_ratio = omega.evaluate(weights), omega.norm_ratio(weights)
        q_values = here.q_values(weights)
        value = fold(jnp.minimum, q_values.T)
        greedy = jax.vmap(least_index, (0, None))(q_values, here.available)
        # Find the tightest constraint, more quickly than argmax would. XLA may compute the ratios
        # twice and round them differently, hence the slack: see `once`.
        worst = at.constraint_ratios.max(axis=1)
        numbers = jnp.arange(at.constraint_ratios.shape[1], dtype=float)
        tight = at.constraint_ratios >= worst[:, None] * (1 - 4 * jnp.finfo(worst.dtype).eps)
        tightest = jnp.where(tight, numbers, 0).max(axis=1)
        value, worst, norm_ratio, greedy, tightest = once(
            jnp.stack([value, worst, norm_ratio, greedy, tightest], dtype=float)
        )
        greedy, tightest = greedy.astype(jnp.int32), tightest.astype(jnp.int32)
        found = Candidate(weights, value, jnp.maximum(worst, norm_ratio) - 1)
        best = jax.vmap(select)(found.beats(descent.best), found, descent.best)

        objective = here.features[jnp.where(own_action < actions, own_action, greedy)]
        barrier = jnp.where(
            (norm_ratio > worst)[:, None],
            _unit(weights) / omega.radius,
            omega.ratio_gradient(at, tightest),
        )
        outside = (found.violation > -_MARGIN)[:, None]
        gradient = _unit(in_basis(objective)) + jnp.where(outside, _PENALTY * in_basis(barrier), 0)
        updates, adam = optimizer.update(gradient, descent.adam)
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** (number / steps)
        return _Descent(descent.offsets - rate * updates, adam, best)

    offsets = jnp.zeros_like(origins)
    unknown = jnp.full(len(origins), jnp.inf, float)
    first = _Descent(offsets, optimizer.init(offsets), Candidate(origins, unknown, unknown))
    return _best(lax.fori_loop(0, steps, descend, varying(first)).best)
