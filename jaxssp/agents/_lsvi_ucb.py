"""LSVI-UCB under the finite-horizon reduction (Chen, Jain and Luo 2022)."""

import dataclasses
import math
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import integer, positive, real
from jaxssp._core._pages import FIXED_CAPACITY, GROWING_CAPACITY
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._base import Agent, Transition
from jaxssp.agents._layered import LayeredLearner, LayeredMemory
from jaxssp.agents._reduction import HorizonRule, Interval, checked_horizon, needed
from jaxssp.agents._settings import Confidence, probability, setting
from jaxssp.envs._spaces import Space


@pytree
class LsviUcb(LayeredLearner):
    """Least-squares value iteration with a bonus. See `lsvi_ucb`."""

    b_star: float = setting(real)
    bonus_scale: float = setting(real)
    confidence: Confidence = setting(static=True)
    replan: Literal["interval", "doubling"] = setting(static=True)
    planner: Literal["recursion", "fixed-point"] = setting(static=True)
    regularizer: float = setting(positive)
    clip_factor: float = setting(positive)
    theory_constant: float = setting(positive)
    delta: float = setting(probability)

    def init(self, space: Space, capacity: int) -> LayeredMemory:
        fallbacks = jnp.int32(0) if self.planner == "fixed-point" else None
        return LayeredMemory.empty(space, self.empty_sums(space), capacity, fallbacks=fallbacks)

    def plan(self, space: Space, memory: Any, key: Array, interval: Interval) -> LayeredMemory:
        ceiling = self.clip_factor * self.b_star
        bonus = self._bonus(space.dim, ceiling, interval)
        return memory.planned(space, interval, self.regularizer, bonus, ceiling)[0]

    def _bonus(self, dim: int, ceiling: Scalar, interval: Interval) -> Scalar:
        if self.confidence == "practical":
            return self.bonus_scale * self.b_star
        events = 16 * ceiling * interval.number * interval.horizon * dim / self.delta
        root = jnp.sqrt(jnp.log(jnp.maximum(events, math.e)))
        return self.bonus_scale * self.theory_constant * dim * ceiling * root

    def observe(
        self, space: Space, memory: LayeredMemory, step: Transition
    ) -> tuple[LayeredMemory, Array]:
        memory = dataclasses.replace(memory, data=memory.data.add(space, step))
        if self.replan == "interval":
            return memory, jnp.bool_(True)
        novelty = memory.novelty.add(memory.fit.novelty(space, step), step.valid)
        return dataclasses.replace(memory, novelty=novelty), novelty.value > 1


def lsvi_ucb(
    *,
    b_star: float,
    bonus_scale: float = 1.0,
    confidence: Confidence = "practical",
    replan: Literal["interval", "doubling"] = "interval",
    planner: Literal["recursion", "fixed-point"] = "recursion",
    regularizer: float = 1.0,
    clip_factor: float = 3.0,
    theory_constant: float = 50.0,
    delta: float = 0.05,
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
    """LSVI-UCB (Jin et al. 2020) under the finite-horizon reduction (Chen, Jain and Luo 2022).

    Its regret is Õ(√(d³ B*² T* K)).
    With V_{H+1} = 2B* away from the goal, and all layers sharing all data, for h = H, ..., 1:

        w_h = Λ⁻¹ Σ φ (c + V_{h+1}(s')),    Λ = λI + Σ φφᵀ
        Q_h = φᵀw_h − β ‖φ‖_{Λ⁻¹},          V_h = [min_a Q_h]_[0, 3B*]

    The agent plays the least unclipped Q_h; of equal ones, the first. The default β is far below
    the theorem's and carries no guarantee, but the theorem's does not learn at any feasible K.

    Args:
        b_star: B*, the largest optimal value.
        bonus_scale: Multiplies β.
        confidence: "practical" is β = B*. "theory" is of the theoretical order in interval m: β =
            `theory_constant` · d B √ln(16 B m H d / δ), with B = 3B*.
        replan: "interval" plans before each interval. "doubling" waits until Σ ‖φ‖²_{Λ⁻¹} since the
            last plan passes 1, so that det Λ has at least doubled.
        planner: "recursion" computes the layers above. "fixed-point" plays, in every layer, the w
            that a backup leaves unchanged, found by Newton steps from the last plan. It takes about
            three passes over the states, but it ignores the terminal cost, so the theorem does not
            cover it. A plan that does not settle uses the recursion: see `fallback_plans`.
        regularizer: λ.
        clip_factor: The 3 in 3B*.
        theory_constant: The leading constant of the theoretical β.
        delta: δ, the failure probability of the theoretical β.
        slots, buffer_size, merge_radius, max_anchors: As for `blocks.ridge`.
        t_star: T*, the optimal policy's longest expected time to the goal. Only H depends on it.
        num_episodes: K. Only H depends on it.
        horizon: H; by default ⌈`horizon_factor` · T* ln(4K)⌉.
        max_horizon: See `finite_horizon`.
        horizon_factor: The 4 in H.
        terminal_factor: The 2 in the terminal cost 2B*.

    >>> lsvi_ucb(b_star=3.0, t_star=6.0, num_episodes=1000).horizon
    200
    """
    learner = LsviUcb.from_settings(locals())
    return HorizonRule.from_settings(locals()).applied(learner, learner.b_star, "lsvi-ucb")


def lsvi_ucb_gap(
    *,
    b_star: float,
    c_min: float,
    dim: int,
    num_episodes: int | None = None,
    horizon: int | None = None,
    horizon_factor: float = 4.0,
    **options: Any,
) -> Agent:
    """LSVI-UCB with the horizon that gives regret polylog(K) / gap_min (Chen, Jain and Luo 2022).

        H = ⌈`horizon_factor` · (B*/c_min) ln(d B* K / c_min)⌉

    Over that many layers, the gaps of the first half are close to those of the original problem.

    Args:
        b_star: B*, the largest optimal value.
        c_min: The least cost, which must be positive.
        dim: d.
        num_episodes: K. Only H depends on it.
        horizon: H, in place of the formula.
        horizon_factor: The leading constant of H.
        **options: As for `lsvi_ucb`.
    """
    if real("c_min", c_min) == 0:
        raise ValueError(
            "lsvi-ucb-gap needs c_min > 0, as its horizon grows with B*/c_min, and this problem "
            "has a free action: use lsvi-ucb, or add a small cost to every step"
        )
    ratio = max(real("b_star", b_star) / c_min, 1.0)  # It bounds T*, and has no unit of cost.
    if horizon is None:
        episodes = integer("num_episodes", needed("num_episodes", num_episodes))
        size = integer("dim", dim) * ratio * episodes
        horizon = checked_horizon(
            positive("horizon_factor", horizon_factor) * ratio * math.log(size)
        )
    agent = lsvi_ucb(
        b_star=b_star, t_star=ratio, num_episodes=num_episodes, horizon=horizon, **options
    )
    return agent.replace(name="lsvi-ucb-gap")
