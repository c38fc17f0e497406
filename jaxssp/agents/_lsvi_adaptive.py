"""`lsvi-adaptive`, which runs `LeastSquares` or `Replay`, whichever suits the features."""

import dataclasses
from typing import Any, ClassVar, Literal

from jax import Array

from jaxssp._core._tree import pytree, static
from jaxssp.agents._base import Agent, Memory, Transition
from jaxssp.agents._least_squares._agent import LeastSquares, RegressionSettings
from jaxssp.agents._replay._agent import Replay
from jaxssp.agents._settings import takes, word
from jaxssp.agents.blocks import Rule
from jaxssp.envs._features._structures import Copies, Dense
from jaxssp.envs._spaces import Space, State

NEWTON_UP_TO = 32
REPLAY_PAST = 64


@pytree
class LsviAdaptive(Agent, RegressionSettings):
    """Picks an agent in `for_space`, and forwards the protocol's methods to that agent."""

    planner: Literal["auto", "newton", "backups", "replay"] = word(
        "auto",
        '"auto" is "replay" where each action copies the features of a state and d > 64, "newton" '
        'for features of pairs with d ≤ 32, and "backups" for all others. Replay keeps up to '
        "`buffer_size` steps, and uses no other setting.",
    )
    name: str = static(default="lsvi-adaptive")

    skips_padding: ClassVar[bool] = True

    def for_space(self, space: Space) -> LeastSquares | Replay:
        planner: Any = self.planner
        if planner == "auto":
            is_small = isinstance(space.structure, Dense) and space.dim <= NEWTON_UP_TO
            planner = "newton" if is_small else "backups"
            has_many_copies = isinstance(space.structure, Copies) and space.dim > REPLAY_PAST
            if has_many_copies and self.exploration == "bonus":
                planner = "replay"
        if planner == "replay":
            return Replay(self.buffer_size)
        names = (field.name for field in dataclasses.fields(RegressionSettings))
        return LeastSquares(planner=planner, **{name: getattr(self, name) for name in names})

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


@takes(LsviAdaptive)
def lsvi_adaptive(**settings: Any) -> Agent:
    """A linear agent that needs no B*, T*, c_min or K. It has no regret bound.

    It plays the fixed point of LSVI-UCB's backup, with V clipped to [0, 2B]. After k episodes and
    t steps, its bonus is

        m (c₁ σ √ln(e + t) x + c₂ B x²),    x = ‖φ‖_{Λ⁻¹},    m ≈ min(1, √k / d)

    B is the largest value planned, and σ is the residuals' size. Both come from the last plan. It
    plans again, also inside an episode, once Σ x² since the plan passes `replan_after`. On many
    features of states it has no bonus, and replays 16 stored steps after each new one instead.
    A result's `settings["method"]` says which ran: "least-squares" or "replay".
    Neither the unit of cost nor the scale of the features changes its choices.
    """
    return LsviAdaptive.from_settings(settings)
