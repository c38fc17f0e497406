"""LSVI with each step weighted by its variance, under the finite-horizon reduction."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import positive, real
from jaxssp._core._pages import FIXED_CAPACITY, GROWING_CAPACITY
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._base import Agent, Transition
from jaxssp.agents._layered import LayeredLearner, LayeredMemory
from jaxssp.agents._reduction import HorizonRule, Interval
from jaxssp.agents._settings import setting
from jaxssp.agents.blocks import inverse_variance
from jaxssp.envs._spaces import Space


@pytree
class LsviWeighted(LayeredLearner):
    """See `lsvi_weighted`."""

    b_star: float = setting(real)
    bonus_scale: float = setting(real)
    beta: float = setting(real)
    grow_after: float = setting(functools.partial(real, low=1, exclusive=True))
    regularizer: float = setting(positive)
    least_deviation: float = setting(positive)
    replan_after: float = setting(real)
    clip_factor: float = setting(positive)

    def _beta(self, interval: Interval) -> Scalar:
        growth = jnp.log(interval.number.astype(float)) / jnp.log(self.grow_after)
        return self.bonus_scale * self.beta * jnp.sqrt(jnp.maximum(growth, 1))

    @property
    def _scale(self) -> Array:
        """The scale of V: B*, or 1 where B* is 0, so that dividing by it is safe."""
        return jnp.where(self.b_star > 0, self.b_star, 1.0)

    def init(self, space: Space, capacity: int) -> LayeredMemory:
        moments = jnp.zeros((2, space.dim))
        return LayeredMemory.empty(space, self.empty_sums(space), capacity, moments=moments)

    def plan(self, space: Space, memory: Any, key: Array, interval: Interval) -> LayeredMemory:
        regularizer, ceiling = self.regularizer / self._scale**2, self.clip_factor * self.b_star
        memory, backup = memory.planned(space, interval, regularizer, self._beta(interval), ceiling)
        values = backup.values(memory.layers.first)
        moments = [memory.data.regress(space, memory.fit, each) for each in (values, values**2)]
        return dataclasses.replace(memory, moments=jnp.stack(moments))

    def observe(
        self, space: Space, memory: LayeredMemory, step: Transition
    ) -> tuple[LayeredMemory, Array]:
        fit = memory.fit
        mean, square = (fit.linear(space, w, step.state)[step.action] for w in memory.moments)
        width = fit.width(space, step.state)[step.action]
        weight = inverse_variance(
            mean, square, memory.bonus * width, self._scale, self.least_deviation
        )
        novelty = memory.novelty.add(weight * width**2, step.valid)
        data = memory.data.add(space, step, weight)
        memory = dataclasses.replace(memory, data=data, novelty=novelty)
        return memory, novelty.value > self.replan_after


def lsvi_weighted(
    *,
    b_star: float,
    bonus_scale: float = 1.0,
    beta: float = 2.0,
    grow_after: float = 2000.0,
    regularizer: float = 1.0,
    least_deviation: float = 0.01,
    replan_after: float = 0.25,
    clip_factor: float = 3.0,
    slots: int | None = None,
    buffer_size: int = GROWING_CAPACITY,
    merge_radius: float | None = None,
    max_anchors: int = FIXED_CAPACITY,
    t_star: float | None = None,
    num_episodes: int | None = None,
    horizon: int | None = None,
    max_horizon: int | None = None,
    horizon_factor: float = 4.0,
    terminal_factor: float = 2.0,
) -> Agent:
    """Variance-weighted LSVI, after LSVI-UCB++ (He et al. 2023), under `lsvi_ucb`'s reduction.

        Λ = I / B*² + Σ φφᵀ / σ²,    w_h = Λ⁻¹ Σ φ (c + V_{h+1}(s')) / σ²
        Q_h = φᵀw_h − β x,           V_h = [min_a Q_h]_[0, 3B*],    x = ‖φ‖_{Λ⁻¹}

    A step's σ² is from `blocks.inverse_variance`, under the plan in force and its first layer's V.
    This is a simplification with no theorem. Its bonus shrinks with the variance, so unlike that of
    `lsvi_ucb` it does not add up to more as T* grows.

    Args:
        b_star: B*, the largest optimal value.
        bonus_scale: Multiplies β.
        beta: β at first. It counts standard deviations.
        grow_after: In an interval m past this one, β is larger by √(ln m / ln `grow_after`). That
            brings back an action whose first tries went badly.
        regularizer: The 1 in I / B*².
        least_deviation: The least σ of a weighted step, as a share of B*.
        replan_after: The next interval gets a new plan once Σ x² / σ² since the last passes this.
        clip_factor: The 3 in 3B*.
        slots, buffer_size, merge_radius, max_anchors: As for `blocks.ridge`.
        t_star, num_episodes, horizon, max_horizon, horizon_factor, terminal_factor: As for
            `lsvi_ucb`.

    >>> lsvi_weighted(b_star=3.0, t_star=6.0, num_episodes=1000).horizon
    200
    """
    learner = LsviWeighted.from_settings(locals())
    return HorizonRule.from_settings(locals()).applied(learner, learner.b_star, "lsvi-weighted")
