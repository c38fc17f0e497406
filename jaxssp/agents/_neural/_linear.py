"""The linear agent on a network's last layer: its Q-values, its bonus and its backups."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._neural._history import Rows
from jaxssp.agents.blocks import cholesky_and_inverse, fold, matmul

GAP_SHARE = 0.75  # The weights hold each action's gap to the best one at 4 times its size.
_TRACE_DECAY = 0.8  # λ
_TRACE_CUT = 0.1  # A trace fades by this much more for each step's cost that an action wastes.
_RIDGE = 0.01, 1e-6  # Of Λ: a constant, and a share of the steps, which float32 needs.
_DAMPING = 0.005, 0.0005  # Of a backup, as shares of the steps: for one action, and for all.
_RAISE_SHARE = 0.6
_FAMILIAR = 0.005  # The x² below which a step raises its Q less and less.


def _sum(terms: Array) -> Array:
    """The sum over the last axis, as a product, which XLA does not fuse with the one before."""
    return matmul(terms, jnp.ones(terms.shape[-1]))


def features_of(layer: Array) -> Array:
    """[..., d + 1] φ: the last layer at a norm of 1, and a constant."""
    layer = layer * lax.rsqrt(_sum(layer**2)[..., None] + 1e-12)
    return jnp.concatenate([layer, jnp.ones_like(layer[..., :1])], axis=-1)


def least(values: Array, masks: Array) -> Array:
    """[...] The least of the available `values` [..., A]."""
    return fold(jnp.minimum, jnp.where(masks, values, jnp.inf), axis=-1)


def taken(values: Array, actions: Array) -> Array:
    """[...] The entry of `values` [..., A] for each action."""
    return fold(
        jnp.add, jnp.where(actions[..., None] == jnp.arange(values.shape[-1]), values, 0), -1
    )


@pytree
class Values:
    """What the linear agent makes of some states. All arrays are [..., A]."""

    widened: Array  # φᵀw
    kept: Array  # 1 − β x: the share of Q that the bonus leaves.
    masks: Array

    @classmethod
    def of(cls, widened: Array, widths: Array, masks: Array, beta: Scalar) -> Self:
        """A negative `beta` is a penalty. It spares the best known action, or Q could diverge."""
        spared = jnp.where(beta < 0, least(widths, masks)[..., None], 0)
        return cls(widened, 1 - beta * (widths - spared), masks)

    @property
    def gaps(self) -> Array:
        """The widened gap of each action to the best available one."""
        return self.widened - least(self.widened, self.masks)[..., None]

    @property
    def q_values(self) -> Array:
        """Q less the bonus."""
        plain = self.widened - GAP_SHARE * self.gaps
        return plain + (self.kept - 1) * jnp.maximum(plain, 0)

    @property
    def value(self) -> Array:
        """[...] V."""
        return jnp.maximum(least(self.q_values, self.masks), 0)


@pytree
class Linear:
    """A regression for each action, on the same features."""

    weights: Array  # [A, d]
    whiten: Array  # [A, d, d] Each action's M, for which MᵀM is Λ⁻¹.

    @classmethod
    def empty(cls, num_actions: int, dim: int) -> Self:
        return cls(jnp.zeros((num_actions, dim)), jnp.tile(jnp.eye(dim), (num_actions, 1, 1)))

    def widths(self, phi: Array) -> Array:
        """[..., A] x = ‖φ‖_{Λ⁻¹}"""
        whitened = matmul(phi, self.whiten.reshape(-1, phi.shape[-1]).T)
        return jnp.sqrt(_sum(whitened.reshape(*phi.shape[:-1], *self.weights.shape) ** 2))

    def values(self, phi: Array, masks: Array, beta: Scalar) -> Values:
        return Values.of(matmul(phi, self.weights.T), self.widths(phi), masks, beta)

    def after_step(self, phi: Array, action: Array, error: Array, valid: Array) -> "Linear":
        """Take φ into the action's Λ, and raise its Q by a share of `error` if that is positive.

        Between two plans, this is what gets the agent out of a loop. The change of the weights is
        along Λ⁻¹φ, which moves the Q of the other stored steps least.
        """
        whiten = self.whiten[action]
        whitened = matmul(whiten, phi)
        direction, novelty = matmul(whitened, whiten), (whitened**2).sum()
        raised = _RAISE_SHARE * jnp.maximum(error, 0) / (novelty + _FAMILIAR) * direction
        # Sherman and Morrison's formula, for a square root of the inverse.
        root = jnp.sqrt(1 + novelty)
        narrower = whiten - jnp.outer(whitened, direction) / (root * (root + 1))
        is_changed = (jnp.arange(len(self.weights)) == action)[:, None] & valid
        return Linear(
            jnp.where(is_changed, self.weights + raised, self.weights),
            jnp.where(is_changed[..., None], narrower, self.whiten),
        )


def targets(values: Values, rows: Rows, step_cost: Array) -> Array:
    """[L, n] The targets of the widened Q along stretches of rows [L + 1, n].

    They are Peng's λ-returns, with the bonus taken off at each later step. A trace fades faster
    past an action that looks bad, as measured in `step_cost`, the mean cost of a step.
    """
    value = values.value
    waste = jnp.maximum(taken(values.q_values, rows.actions), 0) - value
    traces = _TRACE_DECAY * rows.is_step * jnp.exp(-_TRACE_CUT * waste / step_cost)
    kept = jnp.maximum(taken(values.kept, rows.actions), 0)

    def back(onward: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        cost, at_goal, trace, kept, value = step
        found = cost + jnp.where(at_goal, 0, onward)
        return value + trace * (kept * found - value), found

    steps = tuple(part[:-1] for part in (rows.costs, rows.at_goal, traces, kept, value))
    returns = lax.scan(back, value[-1], steps, reverse=True)[1]
    return returns + GAP_SHARE * taken(values.gaps, rows.actions)[:-1]


def _inverse_root(matrix: Array) -> Array:
    """L⁻¹, where LLᵀ is `matrix`.

    From 32 rows on, OpenBLAS starts threads that then spin through the rest of a plan, and double
    its time. Only a sweep turns them off, so a matrix of middling size is factored in parts.
    """
    if not 32 <= len(matrix) <= 256:
        return cholesky_and_inverse(matrix)[1]
    cut = min(len(matrix) // 2, 31)
    first = _inverse_root(matrix[:cut, :cut])
    below = matmul(matrix[cut:, :cut], first.T)
    second = _inverse_root(matrix[cut:, cut:] - matmul(below, below.T))
    return jnp.block(
        [[first, jnp.zeros_like(below.T)], [-matmul(second, matmul(below, first)), second]]
    )


def refitted(
    weights: Array,
    phi: Array,
    rows: Rows,
    counts: Array,
    beta: Scalar,
    step_cost: Array,
    backups: int,
) -> tuple[Linear, Array]:
    """Build Λ anew from stretches of rows, and make `backups` of least-squares value iteration.

    Args:
        weights: [A, d] Where to start. A backup is damped towards the weights before it, since a
            sample says little of some directions.
        phi: [L + 1, n, d] The features of `rows`.
        counts: [L, n] For how many stored steps each of these stands.

    Returns:
        The regression, and the width [L, n] of each step under it.
    """
    num_actions, dim = weights.shape
    flat, actions, total = phi[:-1].reshape(-1, dim), rows.actions[:-1], counts.sum()
    # Steps are the last axis. With them first, XLA's products would round by the number of cores.
    by_action = counts.ravel() * jax.nn.one_hot(actions.ravel(), num_actions, axis=0)
    weighted = (by_action[:, None] * flat.T).reshape(-1, len(flat))
    grams = matmul(weighted, flat).reshape(num_actions, dim, dim)

    # One call factors all three kinds of matrix, so that it is compiled once.
    ridges = _RIDGE[0] + _RIDGE[1] * total, *(share * (total + 1) for share in _DAMPING)
    kinds = zip((grams, grams, grams.sum(axis=0, keepdims=True)), ridges, strict=True)
    matrices = jnp.concatenate([gram + ridge * jnp.eye(dim) for gram, ridge in kinds])
    roots = jax.vmap(_inverse_root)(matrices)
    whiten, own, (shared,) = jnp.split(roots, [num_actions, 2 * num_actions])
    widths = Linear(weights, whiten).widths(phi)

    def solved(root: Array, vector: Array) -> Array:
        return matmul(matmul(root, vector), root)

    def backup(weights: Array, _: None) -> tuple[Array, None]:
        values = Values.of(matmul(phi, weights.T), widths, rows.masks, beta)
        errors = targets(values, rows, step_cost) - taken(values.widened[:-1], actions)
        sums = matmul(by_action * errors.ravel(), flat)
        # Most of an error is common to all actions, and all the steps measure that part.
        common = solved(shared, sums.sum(axis=0))
        return weights + common + jax.vmap(solved)(own, sums - matmul(grams, common)), None

    weights = lax.scan(backup, weights, length=backups)[0]
    return Linear(weights, whiten), taken(widths[:-1], actions)
