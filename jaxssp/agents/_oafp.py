"""Optimistic approximate fixed points (Vial, Parulekar, Shakkottai and Srikant 2022)."""

import dataclasses
import functools
import math
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._arguments import format_count, integer, positive, real
from jaxssp._core._loops import varying
from jaxssp._core._numerics import small_matmul
from jaxssp._core._pages import FIXED_CAPACITY, GROWING_CAPACITY
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree, static
from jaxssp.agents._base import Agent, Transition, require_finite
from jaxssp.agents._goals._by_goal import ByGoal
from jaxssp.agents._settings import Confidence, optional, probability, setting
from jaxssp.agents._storage import Storage
from jaxssp.agents.blocks import (
    Backup,
    Fit,
    LinearRule,
    Ridge,
    Rule,
    Sum,
    first_failure,
    fold,
    iterate,
    least_index,
    matmul,
    once,
    select,
)
from jaxssp.envs._spaces import FiniteSpace, Space, State

MAX_GRID = 2**18
_NARROWING_STEPS = 32
_PRACTICAL_KAPPA = {"iterate": 0.03, "grid": 0.15}
_THEORY_KAPPA = {"iterate": 54, "grid": 9}  # Times d.


@pytree
class _Point:
    """A candidate w, which passes as a fixed point if its residual is at most α."""

    parameters: Array  # They determine w: see `blocks.Fit`.
    is_zero: Array  # [] bool: w = 0, which the parameters of a diagonal fit cannot express.
    residual: Array  # [] ‖Gw − w‖_Λ


@pytree
class _Iterate:
    point: _Point
    image: Array  # The parameters of Gw.


@pytree
class _Memory:
    data: Ridge
    steps: Array  # [] int32
    fit: Fit  # The regression as it stood at the last plan.
    alpha: Array  # []
    point: _Point
    novelty: Sum  # [] Σ ‖φ‖²_{Λ⁻¹} since the plan, with the plan's Λ.
    worst_residual: Array  # [] Over all plans, as a share of α.
    grid_misses: Array  # [] int32: plans at which no grid point passed.


@pytree
class Oafp(Agent, Storage):
    """See `oafp`."""

    b_star: float = setting(real)
    cost_scale: float = setting(positive)
    bonus_scale: float = setting(positive)
    confidence: Confidence = setting(static=True)
    replan: Literal["episode", "doubling"] = setting(static=True)
    solver: Literal["iterate", "grid"] = setting(static=True)
    kappa: float | None = setting(optional(positive))
    grid_side: int = setting(functools.partial(integer, low=2), static=True)
    max_iterations: int = setting(integer)
    regularizer: float = setting(positive)
    delta: float = setting(probability)
    name: str = static(default="oafp")

    skips_padding: ClassVar[bool] = True

    @property
    def max_cpu_lanes(self) -> int:  # type: ignore[override]
        return 4 if self.solver == "grid" else 64

    def _for_goals(self, space: Space) -> Agent:
        return ByGoal(self) if self.serves_all_goals(space) else self

    def init(self, space: Space) -> _Memory:
        data = self.empty_sums(space)
        if self.solver == "grid":
            space, points = require_finite(space, "oafp's grid solver"), self.grid_side**space.dim
            is_small = space.dim <= 3 and points <= MAX_GRID
            if not is_small or space.table is None or space.num_states > self.buffer_size:
                raise ValueError(
                    f"the grid for d = {space.dim} has {format_count(points)} points, and the "
                    f"solver takes {MAX_GRID:,}, with explicit features, d ≤ 3 and at most "
                    "buffer_size states: lower grid_side, or use solver='iterate'"
                )
        fit, zero = data.blank_fit(space), jnp.zeros(())
        point = _Point(fit.constant(0.0), jnp.bool_(True), zero)
        return _Memory(data, jnp.int32(0), fit, zero, point, Sum.zeros(), zero, jnp.int32(0))

    def _alpha(self, dim: int, steps: Array) -> Array:
        time = steps.astype(float) + 1
        kappa: Scalar = self.kappa
        if kappa is None:
            theory = self.confidence == "theory"
            kappa = _THEORY_KAPPA[self.solver] * dim if theory else _PRACTICAL_KAPPA[self.solver]
        if self.solver == "iterate":
            kappa = kappa * jnp.cbrt(time)
        ceiling = self.b_star + self.cost_scale
        events = time * ceiling / self.cost_scale * jnp.maximum(kappa, 1) / self.delta
        return self.bonus_scale * ceiling * kappa * jnp.sqrt(jnp.log(events))

    def plan(self, space: Space, memory: _Memory, key: Array, state: State) -> _Memory:
        fit = memory.data.fit(space, self.regularizer)
        alpha = self._alpha(space.dim, memory.steps)
        ceiling = self.b_star + self.cost_scale
        point = _iterate(
            fit, memory.data.backup(space, fit, alpha, ceiling), alpha, self.max_iterations
        )
        missed = jnp.bool_(False)
        if self.solver == "grid":
            finite = require_finite(space, self.name)
            found = _search_grid(finite, memory.data, fit, state, alpha, ceiling, self.grid_side)
            missed = ~(found.residual <= alpha)
            point = select(missed, point, found)
        return dataclasses.replace(
            memory,
            fit=fit,
            alpha=alpha,
            point=point,
            novelty=Sum.zeros(),
            worst_residual=jnp.maximum(memory.worst_residual, point.residual / alpha),
            grid_misses=memory.grid_misses + missed,
        )

    def q_values(self, space: Space, memory: _Memory, state: State) -> Array:
        fit, point = memory.fit, memory.point
        prediction = jnp.where(point.is_zero, 0, fit.predict(space, point.parameters, state))
        q_values = prediction - memory.alpha * fit.width(space, state)
        return jnp.where(space.action_mask(state), q_values, jnp.inf)

    def act(self, space: Space, memory: _Memory, key: Array, state: State) -> Array:
        return least_index(self.q_values(space, memory, state), space.action_mask(state))

    def frozen_rule(self, space: Space, memory: _Memory, bonus: bool) -> Rule:
        if self.solver == "grid" or space.structure.kind == "one-hot":
            return super().frozen_rule(space, memory, bonus)
        memory = self.planned(space, memory)
        weights = jnp.where(memory.point.is_zero, 0, memory.point.parameters)
        return LinearRule.of_fit(memory.fit, weights, [0, memory.alpha, 0] if bonus else None)

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        novelty = memory.novelty.add(memory.fit.novelty(space, step), step.valid)
        memory = dataclasses.replace(
            memory,
            data=memory.data.add(space, step),
            steps=memory.steps + step.valid,
            novelty=novelty,
        )
        # det Λ has grown by a factor of at most exp(novelty).
        return memory, (novelty.value > math.log(2)) | (step.at_goal & (self.replan == "episode"))

    def grow(self, memory: _Memory) -> _Memory:
        return dataclasses.replace(memory, data=memory.data.grow())

    def status(self, memory: _Memory) -> Array:
        return first_failure(
            memory.data.status(),
            Status.NOT_FINITE.when(~jnp.isfinite(memory.worst_residual)),
            Status.ITERATION_LIMIT.when(memory.point.residual > memory.alpha),
        )

    def diagnostics(self, memory: _Memory) -> dict[str, Array]:
        misses = {"grid_misses": memory.grid_misses} if self.solver == "grid" else {}
        return {"worst_residual": memory.worst_residual, **misses, **memory.data.diagnostics()}


def _iterate(fit: Fit, backup: Backup, alpha: Array, limit: Scalar) -> _Point:
    """The first w of 0, G0, GG0, ... with ‖Gw − w‖_Λ ≤ α, or the last tried within `limit`."""

    def apply(last: _Iterate) -> _Iterate:
        image = backup.apply(last.image)
        return _Iterate(
            _Point(last.image, jnp.bool_(False), fit.distance(image, last.image)), image
        )

    first = fit.constant(0.0)  # At w = 0 the bonus makes f negative, so V = 0.
    origin = _Iterate(
        _Point(jnp.zeros_like(first), jnp.bool_(True), fit.distance(first, None)), first
    )
    return iterate(apply, origin, lambda last: ~(last.point.residual > alpha), limit).point


def _search_grid(
    space: FiniteSpace,
    data: Ridge,
    fit: Fit,
    state: State,
    alpha: Array,
    ceiling: Scalar,
    side: int,
) -> _Point:
    """The grid point w of least f(state, w) among those with ‖Gw − w‖_Λ ≤ α.

    If no point passes that test, the result is one that fails it. The grid spans a box that
    provably holds every passing w. The box shrinks as data arrives, so that a fixed number of
    points gives the ever finer spacing that the analysis asks for.
    """
    features = space.table.T.reshape(space.dim, -1)
    states = jnp.arange(space.num_states)
    widths = jax.vmap(functools.partial(fit.width, space), out_axes=1)(states)
    bonuses = jnp.where(space.mask.T, alpha * widths, -jnp.inf)[..., None]
    # The weights for the values V are offset + gain V.
    offset = fit.constant(0.0)
    regress = functools.partial(data.regress, space, fit)
    gain = jax.jacrev(regress)(jnp.zeros(space.num_states))

    def optimistic(predictions: Array) -> Array:
        """[S, n] f, from predictions [A·S, n]."""
        return fold(jnp.minimum, predictions.reshape(*space.mask.T.shape, -1) - bonuses)

    # ‖Gw − w‖_Λ ≤ α bounds coordinate i of the difference by α √(Λ⁻¹)ᵢᵢ.
    slack = alpha * jax.vmap(fit.width_of)(jnp.eye(space.dim))

    def box(bounds: Array) -> tuple[Array, Array]:
        """The middle and half-width of a box that holds w, given bounds [S, 2] on V."""
        low, high = bounds.T
        middle = offset + matmul(gain, (high + low) / 2)
        return middle, matmul(jnp.abs(gain), (high - low) / 2) + slack

    def narrow(_: Array, bounds: Array) -> Array:
        middle, half = box(bounds)
        centre, spread = matmul(middle, features), matmul(half, jnp.abs(features))
        return jnp.clip(optimistic(jnp.stack([centre - spread, centre + spread], 1)), 0, ceiling)

    widest = jnp.broadcast_to(jnp.array([0.0, 1.0]) * ceiling, (space.num_states, 2))
    middle, half = box(lax.fori_loop(0, _NARROWING_STEPS, narrow, varying(widest, fit)))
    lattice = jnp.indices((side,) * space.dim).reshape(space.dim, -1) * (2 / (side - 1)) - 1
    grid = middle[:, None] + half[:, None] * lattice
    values = optimistic(small_matmul(features.T, grid))
    images = offset[:, None] + small_matmul(gain, jnp.clip(values, 0, ceiling))
    residuals = jax.vmap(fit.distance, in_axes=1)(images, grid)
    best = once(least_index(values[state], residuals <= alpha))
    return once(_Point(grid[:, best], jnp.bool_(False), residuals[best]))


def oafp(
    *,
    b_star: float,
    cost_scale: float = 1.0,
    bonus_scale: float = 1.0,
    confidence: Confidence = "practical",
    replan: Literal["episode", "doubling"] = "episode",
    solver: Literal["iterate", "grid"] = "iterate",
    kappa: float | None = None,
    grid_side: int = 16,
    max_iterations: int = 10_000,
    regularizer: float = 1.0,
    delta: float = 0.05,
    slots: int | None = None,
    buffer_size: int = GROWING_CAPACITY,
    merge_radius: float | None = None,
    max_anchors: int = FIXED_CAPACITY,
) -> Agent:
    """The stationary policy of an optimistic approximate fixed point (Vial et al. 2022).

        f(s, w) = min_a φᵀw − α ‖φ‖_{Λ⁻¹},    Gw = Λ⁻¹ Σ φ (c + [f(s', w)]_[0, B* + 1])

    A plan finds w with ‖Gw − w‖_Λ ≤ α, at each goal and before det Λ can more than double. Here
    α = (B* + 1) κ_t √ln(t (B* + 1) max(κ_t, 1) / δ), and the 1 is one unit of `cost_scale`.

    Args:
        b_star: B*, the largest optimal value.
        cost_scale: The unit of cost: the largest cost.
        bonus_scale: Multiplies α.
        confidence: "theory" has κ = 54d for "iterate" and 9d for "grid", of the theoretical order.
            "practical" has 0.03 and 0.15, which keep the growth in t and give up the guarantee.
        replan: "doubling" skips the plan at the goal.
        solver: "iterate" applies G from 0, with κ_t = κ t^(1/3): regret K^(5/6). "grid" takes the
            passing grid point of least f, with κ_t = κ: regret √K. It needs d ≤ 3, and falls back
            on the iterate where no grid point passes.
        kappa: κ, in place of the setting's.
        grid_side: Points on each axis of the grid.
        max_iterations: Applications of G before `Status.ITERATION_LIMIT`.
        regularizer: λ.
        delta: δ.
        slots, buffer_size, merge_radius, max_anchors: As for `blocks.ridge`.
    """
    return Oafp.from_settings(locals())
