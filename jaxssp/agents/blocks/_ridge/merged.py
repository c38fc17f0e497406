"""The regression in bounded memory: next states that are near in feature space share an anchor.

Λ and Σ φ c stay exact. Only V(s') is taken at the anchor, so a target is off by at most ‖w‖ times
the distance, plus the change in the bonus. Once the anchors cover the states that are visited, a
plan's cost stops growing.
"""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxssp._core._loops import once
from jaxssp._core._numerics import Sum, fold, matmul
from jaxssp._core._pages import entry, written
from jaxssp._core._tree import Scalar, pytree, select, static
from jaxssp.agents._base import Transition
from jaxssp.agents.blocks._ridge.base import with_cost
from jaxssp.agents.blocks._ridge.buffered import BufferedRidge, Steps
from jaxssp.envs._spaces import Space

_SKETCH_SIZE = 12
_SEARCH_PAGE = 1024


def _sketch(features: Array, mask: Array) -> Array:
    """A few fixed random projections of a state, which keep distances roughly and search quickly.

    The mask is projected too, so that states with different actions lie far apart.
    """
    point = jnp.append(features.ravel(), jnp.where(mask, 0, jnp.linalg.norm(features)))
    if len(point) <= _SKETCH_SIZE:
        return point
    signs = np.random.default_rng(0).random((_SKETCH_SIZE, len(point))) < 0.5
    return matmul(jnp.asarray(2 * signs - 1, point.dtype), point)


@pytree
class _Nearest:
    distance: Array  # [] Squared, between sketches.
    place: Array  # [] int32


@pytree
class MergedRidge(BufferedRidge):
    """A buffer of anchors. `steps.taken` holds Σ ω φ over the steps that each one stands for."""

    remainders: Array  # [pages, d, page] The rounding errors of the sums in `steps.taken`.
    sketches: Array  # [pages, m, page] Infinite where there is no anchor yet.
    radius: Array  # [] As a share of the next state's own norm.
    latest: Array  # [] int32: the anchor of the last next state.
    capacity: int = static()

    @classmethod
    def of(cls, space: Any, capacity: int, radius: Scalar) -> Self:
        """Empty sums, with room for `capacity` anchors."""
        buffer = BufferedRidge.empty(space, capacity)
        size = min(math.prod(space.structure.shape) + space.num_actions, _SKETCH_SIZE)
        return cls(
            **vars(buffer),
            remainders=jnp.zeros_like(buffer.steps.taken),
            sketches=jnp.full((-(-capacity // _SEARCH_PAGE), size, _SEARCH_PAGE), jnp.inf, float),
            radius=jnp.asarray(radius, float),
            latest=jnp.int32(0),
            capacity=capacity,
        )

    def _current_radius(self) -> Array:
        """The merge radius, which widens past half the capacity to save room for far-off states."""
        free = jnp.maximum(self.capacity - self.count, 1)
        return self.radius * jnp.maximum(self.capacity / 2 / free, 1)

    def _nearest(self, sketch: Array) -> Array:
        def visit(page: Array, best: _Nearest) -> _Nearest:
            distances = fold(jnp.add, (self.sketches[page] - sketch[:, None]) ** 2)
            place = page * _SEARCH_PAGE + lax.argmin(distances, 0, jnp.int32)
            found = _Nearest(distances.min(), place)
            return select(found.distance < best.distance, found, best)

        first = _Nearest(jnp.array(jnp.inf, float), jnp.int32(0))
        return self._over_pages(visit, first, _SEARCH_PAGE).place

    def add(self, space: Space, step: Transition, weight: Scalar = 1.0) -> "MergedRidge":
        kept = step.valid & ~step.at_goal
        mask = space.action_mask(step.next_state)
        regression, phi = with_cost(self.regression, space, step, weight)
        phi, following = once((phi, space.compact(step.next_state)))
        sketch = _sketch(following, mask)
        nearest = self._nearest(sketch)
        anchor: Steps = entry(self.steps, nearest)
        # The sketches only propose an anchor. The distance that decides is the true one.
        distance, size = (jnp.linalg.norm(x) for x in (following - anchor.following, following))
        joins = (distance <= self._current_radius() * size) & (anchor.masks == mask).all()
        joins |= self.count >= self.capacity
        place = once(jnp.where(joins, nearest, self.count))
        is_new = kept & (place == self.count)

        steps, sums = self.steps, Sum(self.steps.taken, self.remainders)
        # `once` finishes reading the sums before the update, or XLA would copy the whole table.
        sums = written(sums, place, once(entry(sums, place).add(phi)), kept)
        *tables, sketches = written(
            (steps.following, steps.masks, self.sketches), place, (following, mask, sketch), is_new
        )
        return dataclasses.replace(
            self,
            regression=regression,
            next_state_sums=self.next_state_sums.add(phi, kept),
            steps=Steps(sums.value, *tables),
            count=self.count + is_new,
            remainders=sums.remainder,
            sketches=sketches,
            latest=jnp.where(kept, place, self.latest),
        )

    def place_of(self, step: Transition) -> Array:
        return self.latest

    def status(self) -> Array:
        return jnp.int32(0)

    def grow(self) -> "MergedRidge":
        return self

    def diagnostics(self) -> dict[str, Array]:
        return {"anchors": self.count, "final_merge_radius": self._current_radius()}
