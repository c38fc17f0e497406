"""The regression for more states than steps: it keeps the features of each next state seen."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core import _pages
from jaxssp._core._numerics import Sum, matmul
from jaxssp._core._pages import PAGE
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._base import Transition
from jaxssp.agents.blocks._regression import Regression
from jaxssp.agents.blocks._ridge.base import (
    Backup,
    Bonus,
    OfState,
    Ridge,
    WeightFit,
    bonuses_for,
    clipped_minimum,
    unclipped_greedy,
    with_cost,
)
from jaxssp.envs._spaces import Space, State

T = TypeVar("T")


@pytree
class BufferedFit(WeightFit):
    gain: Array  # [d] Λ⁻¹ Σ ω φ over the steps that did not end at the goal.

    def constant(self, value: Scalar) -> Array:
        return self.estimate.weights + value * self.gain

    def width(self, space: Any, state: State) -> Array:
        batch = space.compact(state)[..., None]
        return space.structure.widths(self.estimate.whiten, batch)[:, 0]


@pytree
class Steps:
    """The steps that did not end at the goal. Unused places hold zeros."""

    taken: Array  # [pages, d, page] ω φ(s, a)
    following: Array  # [pages, ·, ·, page] φ(s', ·), in its compact form.
    masks: Array  # [pages, A, page] bool: the actions of s'.


@pytree
class BufferedRidge(Ridge):
    regression: Regression  # Of the costs.
    next_state_sums: Sum  # [d] Σ ω φ over the buffer.
    steps: Steps
    count: Array  # [] int32

    @classmethod
    def empty(cls, space: Any, size: int) -> Self:
        dim, structure = space.dim, space.structure
        steps = Steps(
            _pages.blank(size, dim),
            _pages.blank(size, *structure.shape),
            _pages.blank(size, space.num_actions, dtype=bool),
        )
        regression = Regression.empty(dim, blocks=structure.blocks)
        return cls(regression, Sum.zeros(dim), steps, jnp.int32(0))

    def add(self, space: Space, step: Transition, weight: Scalar = 1.0) -> "BufferedRidge":
        regression, phi = with_cost(self.regression, space, step, weight)
        kept = step.valid & ~step.at_goal
        new = Steps(phi, space.compact(step.next_state), space.action_mask(step.next_state))
        steps = _pages.written(self.steps, self.count, new, kept)
        sums = self.next_state_sums.add(phi, kept)
        return BufferedRidge(regression, sums, steps, self.count + kept)

    def num_places(self, space: Space) -> int:
        return len(self.steps.taken) * PAGE

    def place_of(self, step: Transition) -> Array:
        return self.count - 1

    def status(self) -> Array:
        return Status.BUFFER_FULL.when(self.count >= len(self.steps.taken) * PAGE)

    def grow(self) -> "BufferedRidge":
        return dataclasses.replace(self, steps=_pages.doubled(self.steps))

    def fit(self, space: Space, regularizer: Scalar) -> BufferedFit:
        estimate = self.regression.solve(regularizer)
        return BufferedFit(estimate, estimate.solve(self.next_state_sums.value))

    def _over_pages(self, visit: Callable[[Array, T], T], carry: T, size: int = PAGE) -> T:
        return _pages.over_pages(visit, carry, self.count, self, size)

    def _total(self, first: T, term: Callable[[Array], T]) -> T:
        """`first` plus `term(page)` of each page in use, as compensated sums."""

        def add(page: Array, totals: list[Sum]) -> list[Sum]:
            pairs = zip(totals, jax.tree.leaves(term(page)), strict=True)
            return [total.add(x, page * PAGE < self.count) for total, x in pairs]

        leaves, structure = jax.tree.flatten(first)
        totals = self._over_pages(add, [Sum(x, jnp.zeros_like(x)) for x in leaves])
        return jax.tree.unflatten(structure, [total.value for total in totals])

    def _by_place(self, of_page: Callable[[Array], Array]) -> Array:
        """[n] `of_page(page)` of all pages, and 0 at the unused places."""

        def write(page: Array, table: Array) -> Array:
            is_used = self.steps.masks[page].any(axis=0)
            return table.at[page].set(jnp.where(is_used, of_page(page), 0))

        return self._over_pages(write, jnp.zeros((len(self.steps.taken), PAGE))).ravel()

    def _at_next_states(self, space: Space, function: OfState) -> Array:
        def at(compact: Array, mask: Array) -> Array:
            return function(space.structure.expanded(compact), mask)

        following, masks = self.steps.following, self.steps.masks
        return self._by_place(lambda page: jax.vmap(at, -1)(following[page], masks[page]))

    def _regress(self, fit: BufferedFit, values: Array) -> Array:
        is_used = jnp.arange(len(values)) < self.count
        taken = self.steps.taken
        values = jnp.where(is_used, values, 0).reshape(-1, PAGE)
        sums = self._total(jnp.zeros_like(fit.gain), lambda page: matmul(taken[page], values[page]))
        return fit.estimate.solve(sums)

    def backup(self, space: Any, fit: BufferedFit, bonus: Bonus, ceiling: Scalar) -> Backup:
        steps, structure, estimate = self.steps, space.structure, fit.estimate

        def prepare(page: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
            widths = structure.widths(estimate.whiten, steps.following[page])
            bonuses = jnp.where(steps.masks[page], bonuses_for(bonus, widths), -jnp.inf)
            gains = estimate.solve(steps.taken[page]).T
            return tables[0].at[page].set(gains), tables[1].at[page].set(bonuses)

        blank = jnp.zeros_like(steps.taken.mT), jnp.zeros(steps.masks.shape)
        gains, bonuses = self._over_pages(prepare, blank)

        def q_values(weights: Array, page: Array) -> Array:
            return structure.predictions(weights, steps.following[page]) - bonuses[page]

        def values(weights: Array) -> Array:
            return self._by_place(lambda page: clipped_minimum(q_values(weights, page), ceiling))

        def apply(weights: Array) -> Array:
            def term(page: Array) -> Array:
                return matmul(clipped_minimum(q_values(weights, page), ceiling), gains[page])

            return self._total(estimate.weights, term)

        def linearize(weights: Array) -> tuple[Array, Array]:
            def term(page: Array) -> tuple[Array, Array]:
                q, gain = q_values(weights, page), gains[page]
                slopes = structure.chosen(steps.following[page], unclipped_greedy(q, ceiling))
                return matmul(clipped_minimum(q, ceiling), gain), matmul(slopes, gain)

            first = estimate.weights, jnp.zeros((space.dim, space.dim))
            image, transposed = self._total(first, term)
            return image, transposed.T

        return Backup(apply, values, linearize)
