"""`lsvi-adaptive`, which runs `LeastSquares` or `Replay`, whichever suits the features."""

import dataclasses
from typing import Any, ClassVar, Literal

from jax import Array

from jaxssp._core._pages import FIXED_CAPACITY, GROWING_CAPACITY
from jaxssp._core._tree import pytree, static
from jaxssp.agents._base import Agent, Memory, Transition
from jaxssp.agents._goals._by_goal import ByGoal
from jaxssp.agents._goals._hindsight import Hindsight
from jaxssp.agents._least_squares._agent import LeastSquares, RegressionSettings
from jaxssp.agents._replay._agent import Replay
from jaxssp.agents._settings import setting
from jaxssp.agents.blocks import Rule
from jaxssp.envs._spaces import Space, State

NEWTON_UP_TO = 32
REPLAY_PAST = 64


@pytree
class LsviAdaptive(Agent, RegressionSettings):
    """Picks an agent in `for_space`, and forwards the protocol's methods to that agent."""

    planner: Literal["auto", "newton", "backups", "replay"] = setting(static=True)
    name: str = static(default="lsvi-adaptive")

    skips_padding: ClassVar[bool] = True

    def for_space(self, space: Space) -> LeastSquares | Replay:
        planner: Any = self.planner
        if planner == "auto":
            is_small = space.structure.kind == "dense" and space.dim <= NEWTON_UP_TO
            planner = "newton" if is_small else "backups"
            has_many_copies = (
                space.structure.kind in ("copies", "sparse") and space.dim > REPLAY_PAST
            )
            if has_many_copies and self.exploration == "bonus":
                planner = "replay"
        if planner == "replay":
            return Replay(self.bonus_scale, self.buffer_size)
        names = (field.name for field in dataclasses.fields(RegressionSettings))
        return LeastSquares(planner=planner, **{name: getattr(self, name) for name in names})

    def _for_goals(self, space: Any) -> Agent:
        if self.serves_all_goals(space) and isinstance(self.for_space(space.base), LeastSquares):
            return ByGoal(self)
        if isinstance(chosen := self.for_space(space), Replay):
            return Hindsight(dataclasses.replace(chosen, is_wary=True))
        return self

    def init(self, space: Space) -> Memory:
        return self.for_space(space).init(space)

    def plan(self, space: Space, memory: Memory, key: Array, state: State) -> Memory:
        return self.for_space(space).plan(space, memory, key, state)

    def act(self, space: Space, memory: Memory, key: Array, state: State) -> Array:
        return self.for_space(space).act(space, memory, key, state)

    def observe(self, space: Space, memory: Memory, step: Transition) -> tuple[Memory, Array]:
        return self.for_space(space).observe(space, memory, step)

    def q_values(self, space: Space, memory: Memory, state: State) -> Array:
        return self.for_space(space).q_values(space, memory, state)

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        """The greedy action of a fresh plan in each of `states`; by default, in all of them."""
        return self.for_space(space).policy(space, memory, states)

    def frozen_rule(self, space: Space, memory: Memory, bonus: bool) -> Rule:
        return self.for_space(space).frozen_rule(space, memory, bonus)

    def work_size(self, space: Space) -> int:
        return self.for_space(space).work_size(space)

    def cpu_lanes(self, space: Space) -> int:
        return self.for_space(space).cpu_lanes(space)

    def status(self, memory: Memory) -> Array:
        return memory.status()

    def diagnostics(self, memory: Memory) -> dict[str, Array]:
        return memory.diagnostics()


def lsvi_adaptive(
    *,
    planner: Literal["auto", "newton", "backups", "replay"] = "auto",
    slots: int | None = None,
    buffer_size: int = GROWING_CAPACITY,
    merge_radius: float = 0.1,
    max_anchors: int = FIXED_CAPACITY,
    exploration: Literal["bonus", "thompson"] = "bonus",
    bonus_scale: float = 1.0,
    noise_factor: float = 0.7,
    range_factor: float = 0.3,
    regularizer: float = 0.1,
    replan_after: float | None = None,
) -> Agent:
    """A linear agent that needs no B*, T*, c_min or K. It has no regret bound.

    It plays the fixed point of LSVI-UCB's backup, with V clipped to [0, 2B]. After k episodes and
    t steps, its bonus is

        m (c₁ σ √ln(e + t) x + c₂ B x²),    x = ‖φ‖_{Λ⁻¹},    m ≈ min(1, √k / d)

    B is the largest value planned, and σ is the residuals' size. Both come from the last plan. It
    plans again, also inside an episode, once Σ x² since the plan passes `replan_after`. On a
    table, each pair has its own σ, each step mends the plan where it was taken, and plans are over
    d / 16 steps apart. On many features of states it replays 16 stored steps after each new one
    instead, and its bonus comes from the tries, the costs and the errors of each action.
    A result's `settings["method"]` says which ran: "least-squares" or "replay".
    Neither the unit of cost nor the scale of the features changes its choices.

    Args:
        planner: "auto" is "replay" where each action copies the features of a state and d > 64,
            "newton" for features of pairs with d ≤ 32, and "backups" for all others. Replay keeps
            up to `buffer_size` steps, and of the other settings uses only `bonus_scale`.
        slots, buffer_size, merge_radius, max_anchors: As for `blocks.ridge`.
        exploration: "thompson" adds a draw of N(0, (2 m c₁ σ)² Λ⁻¹) to w, once a plan, in place of
            the bonus's first term.
        bonus_scale: Multiplies the whole bonus.
        noise_factor: c₁. Below it, typical regret falls and more seeds lock on to a wrong action.
        range_factor: c₂.
        regularizer: The first λ, as a multiple of the largest ‖φ‖² seen. By k = d² it has grown
            tenfold.
        replan_after: By default d / 64, kept between 0.25 and 3.2.
    """
    return LsviAdaptive.from_settings(locals())
