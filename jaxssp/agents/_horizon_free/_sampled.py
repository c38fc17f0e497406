"""The confidence set of any problem, from the steps themselves.

Memory and a plan's time follow the number of steps, and not the number of states. No next state is
merged with another: that would bias Σ x e by a share of t, where the set is only about √t wide.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core import _pages
from jaxssp._core._pages import PAGE, entry, written
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree, take
from jaxssp.agents._base import Transition
from jaxssp.agents._horizon_free._confidence_set import (
    ConfidenceSet,
    Constraints,
    choose_directions,
    clipped_values,
    evenly_spread,
    information,
)
from jaxssp.agents.blocks import Sum, fold, matmul, select
from jaxssp.envs._spaces import Space


@pytree
class _Steps:
    """Steps, stored in pages. Unused places hold zeros, and so add nothing to any sum."""

    taken: Array  # [pages, d, page] φ(s, a)
    costs: Array  # [pages, page]
    following: Array  # [pages, d, A, page] φ(s', ·); zero for an unavailable action.
    masks: Array  # [pages, A, page] bool: the actions of s'. The goal has none.


@pytree
class Samples:
    """Every step so far."""

    steps: _Steps
    count: Array  # [] int32

    @classmethod
    def empty(cls, space: Space, size: int) -> Self:
        dim, actions = space.dim, space.num_actions
        steps = _Steps(
            _pages.blank(size, dim),
            _pages.blank(size),
            _pages.blank(size, dim, actions),
            _pages.blank(size, actions, dtype=bool),
        )
        return cls(steps, jnp.int32(0))

    def add(self, space: Space, step: Transition) -> "Samples":
        mask = space.action_mask(step.next_state) & ~step.at_goal
        following = jnp.where(mask, space.features(step.next_state).T, 0)
        new = _Steps(space.features(step.state)[step.action], step.cost, following, mask)
        return Samples(written(self.steps, self.count, new, step.valid), self.count + step.valid)

    def status(self) -> Array:
        return Status.BUFFER_FULL.when(self.count >= self.steps.costs.size)

    def grow(self) -> "Samples":
        return dataclasses.replace(self, steps=_pages.doubled(self.steps))

    def reduce(self, merge: Callable[[Any, _Steps], Any], first: Any) -> Any:
        """Fold `merge(so_far, page)` over the pages in use, starting from `first`."""

        def visit(page: Array, so_far: Any) -> Any:
            merged = merge(so_far, take(self.steps, page))
            return select(page * PAGE < self.count, merged, so_far)

        return _pages.over_pages(visit, first, self.count, self)

    def total(self, term: Callable[[_Steps], Any]) -> Any:
        """The compensated sum of `term(page)`, which is a tuple of arrays."""

        def add(sums: list[Sum], page: _Steps) -> list[Sum]:
            return [total.add(x) for total, x in zip(sums, term(page), strict=True)]

        shapes = jax.eval_shape(lambda: term(take(self.steps, 0)))
        return [total.value for total in self.reduce(add, [Sum.zeros(*x.shape) for x in shapes])]


def _known(page: _Steps) -> Array:
    """[d, n] The features that were taken, and those that could have been taken next."""
    return jnp.hstack([page.taken, page.following.reshape(len(page.taken), -1)])


@pytree
class SampledSet(ConfidenceSet):
    samples: Samples
    here: Array  # [d, A] The features of the present state, which no sample need hold yet.
    unit: Scalar
    floor: Scalar

    @classmethod
    def of(cls, samples: Samples, here: Array, pairs: int, unit: Scalar, floor: Scalar) -> Self:
        """The set for `samples`, with directions Λ⁻¹φ for `pairs` steps spread evenly in time.

        Costs are raised to `floor`, and then divided by `unit`.
        """
        gram, mean = samples.total(lambda b: (matmul(b.taken, b.taken.T), b.taken.sum(axis=1)))
        places = evenly_spread(pairs, samples.count)
        chosen = jax.vmap(functools.partial(entry, samples.steps.taken))(places)

        def reach(directions: Array) -> Array:
            def of(features: Array) -> Array:
                return jnp.abs(matmul(directions, features)).max(axis=1)

            return samples.reduce(lambda most, b: jnp.maximum(most, of(_known(b))), of(here))

        targets = jnp.vstack([chosen, mean])
        size = reach(jnp.eye(len(gram))).max()
        directions = choose_directions(gram, targets, reach, size, 1.0)
        return cls(directions, samples.count.astype(float), samples, here, unit, floor)

    def _residuals(self, weights: Array, page: _Steps) -> tuple[Array, Array]:
        """The residuals e [n, page], and ∂V(s')/∂Q(s', ·) [n, A, page]."""
        q_values = matmul(weights, page.following.reshape(len(page.taken), -1))
        q_values = jnp.where(page.masks, q_values.reshape(-1, *page.masks.shape), jnp.inf)
        values, greedy = clipped_values(q_values, self.bound)
        targets = jnp.maximum(page.costs, self.floor) / self.unit
        targets += jnp.where(fold(jnp.logical_or, page.masks), values, 0)
        return matmul(weights, page.taken) - targets, greedy

    def _tests(self, page: _Steps) -> Array:
        """[page, directions] x: each step's φᵀu, clipped to [−1, 1]."""
        return jnp.clip(matmul(page.taken.T, self.directions.T), -1, 1)

    def _sums(self, weights: Array) -> tuple[Array, Array, Array]:
        def term(page: _Steps) -> tuple[Array, Array]:
            residuals, tests = self._residuals(weights, page)[0], self._tests(page)
            return matmul(residuals, tests), matmul(residuals**2, tests**2)

        total, squares = self.samples.total(term)
        return total, squares, weights

    def _gradient(self, terms: Array, directions: Array, linear: Array, quadratic: Array) -> Array:
        def term(page: _Steps) -> tuple[Array]:
            residuals, greedy = self._residuals(terms, page)
            x = jnp.clip(matmul(directions, page.taken), -1, 1)
            factors = x * (linear + quadratic * x * residuals)
            by_action = (factors[:, None] * greedy).reshape(len(x), -1)
            onward = matmul(by_action, page.following.reshape(len(page.taken), -1).T)
            return (matmul(factors, page.taken.T) - onward,)

        return self.samples.total(term)[0]

    def total_slopes(self, at: Constraints) -> Array:
        def term(page: _Steps) -> tuple[Array]:
            onward = fold(jnp.add, page.following * self._residuals(at.terms, page)[1], axis=1)
            return (matmul(page.taken - onward, self._tests(page)),)

        return self.samples.total(term)[0]

    def widest(self, basis: Array) -> Array:
        def longest(whitened: Array) -> Array:
            return whitened[:, jnp.argmax(fold(jnp.add, whitened**2))]

        def merge(best: Array, page: _Steps) -> Array:
            return longest(jnp.column_stack([best, matmul(basis, _known(page))]))

        return self.samples.reduce(merge, longest(matmul(basis, self.here)))

    def statistics(self) -> Array:
        def term(page: _Steps) -> tuple[Array]:
            return (information(matmul(self.directions, page.taken)).sum(axis=1),)

        return 1 + self.samples.total(term)[0]
