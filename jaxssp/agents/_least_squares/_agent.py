"""`LeastSquares`: its settings and the protocol's methods. `_plans` does the planning."""

import dataclasses
from typing import ClassVar, Literal, TypeGuard

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import positive, real
from jaxssp._core._tree import Scalar, pytree, static
from jaxssp.agents._base import (
    Agent,
    Transition,
    greedy_policy,
    listed,
    require_few_features,
    sometimes_random,
)
from jaxssp.agents._least_squares._plans import Plans
from jaxssp.agents._settings import optional, setting
from jaxssp.agents._storage import Storage
from jaxssp.agents.blocks import LinearRule, Rule, TableRule, least_index, select
from jaxssp.envs._spaces import FiniteSpace, Space, State

MAX_BLOCK = 2048
LATE_PLAN_EVERY = 16
PAIRS_A_STEP = 16  # On a table, there is at least one step between plans for so many pairs.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RegressionSettings(Storage):
    """The settings that `lsvi_adaptive` passes on to `LeastSquares`."""

    exploration: Literal["bonus", "thompson"] = setting(static=True)
    bonus_scale: float = setting(real)
    noise_factor: float = setting(real)
    range_factor: float = setting(real)
    regularizer: float = setting(positive)
    replan_after: float | None = setting(optional(positive))
    merge_radius: float = setting(positive)


@pytree
class LeastSquares(Agent, RegressionSettings):
    """Plays the fixed point of a regression with a bonus that sizes itself. See `lsvi_adaptive`."""

    planner: Literal["newton", "backups"] = setting(static=True)
    name: str = static(default="least-squares")

    skips_padding: ClassVar[bool] = True

    def init(self, space: Space) -> Plans:
        if space.structure.kind != "one-hot":
            require_few_features(space, "lsvi-adaptive", MAX_BLOCK * (space.structure.blocks or 1))
        elif self.planner == "newton":
            raise ValueError('planner="newton" needs a table of features, and these are one-hot')
        return Plans.empty(space, self.empty_sums(space))

    def plan(self, space: Space, memory: Plans, key: Array, state: State) -> Plans:
        return memory.plan(space, self, key)

    def q_values(self, space: Space, memory: Plans, state: State) -> Array:
        return jnp.where(space.action_mask(state), memory.q_values(space, state), jnp.inf)

    def act(self, space: Space, memory: Plans, key: Array, state: State) -> Array:
        mask = space.action_mask(state)
        greedy = least_index(memory.q_values(space, state), mask)
        if not self._may_idle(space):
            return greedy
        # Coarse features can make an endless loop look good, so a long episode gets random actions.
        return sometimes_random(key, memory.payments.escape_chance(space.dim), greedy, mask)

    def _may_idle(self, space: Space) -> bool:
        """Whether plans are a few backups on features, which can leave a loop looking good."""
        return self.planner == "backups" and space.structure.kind != "one-hot"

    def policy(self, space: Space, memory: Plans, states: State = None) -> Array:
        return greedy_policy(self, space, memory, states)

    def frozen_rule(self, space: Space, memory: Plans, bonus: bool) -> Rule:
        plan: Plans = self.planned(space, memory)
        is_table = space.structure.kind == "one-hot"
        if not bonus:
            # On rough features a new kind of plan has new false loops, which no play has mended.
            is_cautious = memory.payments.is_from_log | is_table
            plan = select(is_cautious, memory.cautious_plan(space, self.planner), plan)
        if is_table:
            states = listed(space, None)
            q_values = jax.vmap(lambda state: self.q_values(space, plan, state))(states)
            choices = jax.vmap(least_index)(q_values, jax.vmap(space.action_mask)(states))
            return TableRule(choices, q_values)
        terms = [-plan.bonus.surcharge, plan.bonus.linear, plan.bonus.quadratic]
        return LinearRule.of_fit(plan.fit, plan.parameters, terms)

    def threshold(self, dim: int) -> Scalar:
        """The Σ ‖φ‖²_{Λ⁻¹} past which a plan is due: `replan_after`, or its default for this d."""
        return min(max(dim / 64, 0.25), 3.2) if self.replan_after is None else self.replan_after

    def mends(self, space: Space) -> TypeGuard[FiniteSpace]:
        """Whether each step brings the plan up to date where it was taken."""
        return space.structure.kind == "one-hot" and self.exploration == "bonus"

    def observe(self, space: Space, memory: Plans, step: Transition) -> tuple[Plans, Array]:
        threshold = self.threshold(space.dim)
        if self.mends(space):
            # A whole plan reads every pair, so it waits until a step's share of that is bounded.
            most_novelty = threshold / (space.dim // PAIRS_A_STEP + 0.5)
            after = memory.observe(space, step, most_novelty).mended(space, step)
        else:
            after = memory.observe(space, step, jnp.inf)
        # A plan made before any feature was seen had to guess λ.
        was_blind = (memory.squared_norm == 0) & (after.squared_norm > 0)
        is_due = was_blind | (after.novelty.value > threshold)
        if self._may_idle(space):
            # A backup raises the value of a cheap loop by only one step's cost.
            paid = after.payments
            is_late = (paid.episode_steps % LATE_PLAN_EVERY == 0) & (paid.overdue(space.dim) > 0)
            is_due |= step.valid & is_late
        return after, is_due

    def status(self, memory: Plans) -> Array:
        return memory.status()

    def diagnostics(self, memory: Plans) -> dict[str, Array]:
        return memory.diagnostics()
