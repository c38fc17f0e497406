"""`Replay`: the protocol's methods. `_history` does the learning."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxssp._core._tree import Scalar, pytree, static
from jaxssp.agents._base import (
    Agent,
    Transition,
    greedy_policy,
    require_few_features,
    sometimes_random,
)
from jaxssp.agents._outlook import Outlook
from jaxssp.agents._replay._history import STRETCH, History
from jaxssp.agents._replay._models import SparseModel, read
from jaxssp.agents._replay._rule import ReplayRule
from jaxssp.agents.blocks import Rule, fold, least_index, once, select
from jaxssp.envs._spaces import Space, State

MAX_DENSE = 2048
RUINOUS = 4  # An action that loses this many episodes' cost is not forced, however new it is.
WARY_STEPS = 100  # To a wary agent, an untried action costs as much as so many cheap steps.
CHEAP_SHARE = 1 / 8  # A cheap step is the cheapest seen, or this share of the mean if that is more.


@pytree
class Replay(Agent):
    """Replays a stretch of the stored steps after each new one. See `lsvi_adaptive`."""

    bonus_scale: Scalar
    buffer_size: int = static()
    is_wary: bool = static(default=False)  # What it has not tried looks dear, and not free.
    name: str = static(default="replay")

    skips_padding: ClassVar[bool] = True

    def init(self, space: Space) -> History:
        if space.structure.kind == "dense":
            raise ValueError('planner="replay" needs features of states, which each action copies')
        if space.structure.active is None:
            require_few_features(space, "lsvi-adaptive", MAX_DENSE * space.num_actions)
        return History.empty(space, self.buffer_size)

    def plan(self, space: Space, memory: History, key: Array, state: State) -> History:
        paid, model = memory.payments, memory.model.refitted(memory.payments.steps)
        if self.is_wary and isinstance(model, SparseModel) and state is not None:
            # Hindsight shows one action that leads to a goal. If the others looked free, it would
            # teach the agent to avoid that one.
            cheap = jnp.maximum(jnp.minimum(paid.least, paid.largest), CHEAP_SHARE * paid.per_step)
            wary = model.expecting(WARY_STEPS * cheap, read(space, state))
            model = select(_has_doubled(paid.steps), wary, model)
        return dataclasses.replace(memory, model=model)

    def q_values(self, space: Space, memory: History, state: State) -> Array:
        outlook = memory.outlook(self.bonus_scale)
        return outlook.q_values(memory.estimates(space, state), space.action_mask(state))[1]

    def act(self, space: Space, memory: History, key: Array, state: State) -> Array:
        mask, outlook = space.action_mask(state), memory.outlook(self.bonus_scale)
        estimates = once(memory.estimates(space, state))
        q_values = outlook.q_values(estimates, mask)[1]
        ruinous = fold(jnp.minimum, q_values) + RUINOUS * memory.payments.typical_episode
        bearable = mask & ~(q_values > ruinous)
        is_neglected = outlook.is_neglected(estimates, bearable, self.bonus_scale)
        action = least_index(jnp.where(is_neglected, -estimates.novelty, q_values), bearable)
        if space.structure.kind == "one-hot":
            return action
        return sometimes_random(key, memory.payments.escape_chance(space.dim), action, mask)

    def policy(self, space: Space, memory: History, states: State = None) -> Array:
        return greedy_policy(self, space, memory, states)

    def frozen_rule(self, space: Space, memory: History, bonus: bool) -> Rule:
        memory = self.planned(space, memory)
        if bonus:
            return ReplayRule.of_model(memory.model, memory.outlook(self.bonus_scale))
        outlook = Outlook.cautious(memory.payments)
        return ReplayRule.of_model(memory.relearned(outlook), outlook)

    def observe(self, space: Space, memory: History, step: Transition) -> tuple[History, Array]:
        memory = memory.observe(space, step, self.bonus_scale)
        steps = memory.payments.steps
        return memory, (steps >= memory.model.next_fit) | (self.is_wary and _has_doubled(steps))

    def status(self, memory: History) -> Array:
        return memory.status()

    def diagnostics(self, memory: History) -> dict[str, Array]:
        return memory.diagnostics()

    def work_size(self, space: Any) -> int:
        return STRETCH * (space.structure.active or space.structure.size) * space.num_actions

    def cpu_lanes(self, space: Space) -> int:
        return 1 if space.structure.active is None else 8


def _has_doubled(steps: Array) -> Array:
    """Whether `steps` is 0 or a power of two."""
    return steps & (steps - 1) == 0
