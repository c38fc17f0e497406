"""One set of statistics for all the goals of a finite problem, and a plan for the present one."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._loops import replace_in_any_lane, varying
from jaxssp._core._tree import pytree, pytree_around_users_code
from jaxssp.agents._base import Agent, Memory, Transition, listed
from jaxssp.agents._goal_rule import GoalTable, tabulated
from jaxssp.agents._goals._wrapper import Wrapper, map_parts
from jaxssp.agents.blocks import Counts, Ridge, TableRule
from jaxssp.envs._goals._spaces import ListedGoals
from jaxssp.envs._spaces import Space, State

_NO_GOAL = -1


@pytree
class _Memory:
    inner: Memory
    goal: Array  # [] int32: that of the plan in force.


@pytree_around_users_code
class ByGoal(Wrapper):
    """See `by_goal`. The inner agent sees a finite problem with one goal."""

    agent: Agent

    sharing: ClassVar[str] = "statistics"

    def inner_space(self, space: Any) -> Space:
        return space.base

    def init(self, space: Any) -> _Memory:
        if not has_copies_for_goals(space):
            raise ValueError("by_goal needs a finite problem from with_goals, on its own features")
        inner, goal = self.agent.init(space.base), jnp.int32(_NO_GOAL)
        aimed = _toward(inner, goal)
        if len(jax.tree.leaves(aimed)) == len(jax.tree.leaves(inner)):
            raise ValueError("by_goal needs an agent that keeps a blocks.Ridge or blocks.Counts")
        return _Memory(aimed, goal)

    def plan(self, space: Any, memory: _Memory, key: Array, state: State) -> _Memory:
        goal = jnp.asarray(state["goal"], jnp.int32)
        aimed = _toward(memory.inner, goal)
        return _Memory(self.agent.plan(space.base, aimed, key, state["state"]), goal)

    def act(self, space: Any, memory: _Memory, key: Array, state: State) -> Array:
        return self.agent.act(space.base, memory.inner, key, state["state"])

    def observe(self, space: Any, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        places = {
            name: getattr(step, name)["state"] for name in ("state", "next_state", "upcoming")
        }
        inner, wants_plan = self._shown(space, memory.inner, dataclasses.replace(step, **places))
        return _Memory(inner, memory.goal), wants_plan | (step.upcoming["goal"] != memory.goal)

    def _covering(self, space: Any, memory: _Memory, state: State) -> _Memory:
        """`memory`, with a new plan if the one in force is for another goal than the state's."""
        is_other, key = state["goal"] != memory.goal, jax.random.key(0)
        return replace_in_any_lane(is_other, lambda: self.plan(space, memory, key, state), memory)

    def q_values(self, space: Any, memory: _Memory, state: State) -> Array:
        inner = self._covering(space, memory, state).inner
        return self.agent.q_values(space.base, inner, state["state"])

    def policy(self, space: Any, memory: _Memory, states: State = None) -> Array:
        return self._for_each(space, memory, states, self.agent.policy)

    def fresh_q_values(self, space: Any, memory: _Memory, states: State) -> Array:
        return self._for_each(space, self.opened(space, memory), states, self.agent.fresh_q_values)

    def _for_each(
        self, space: Any, memory: _Memory, states: State, read: Callable[..., Array]
    ) -> Array:
        """`read` in each of `states`. Those that follow each other with one goal share a plan."""

        def table_for(goal: Array) -> Array:
            return read(space.base, _toward(memory.inner, goal), None)

        def one(last: tuple[Array, Array], state: State) -> tuple[tuple[Array, Array], Array]:
            goal = state["goal"]
            table = replace_in_any_lane(goal != last[0], lambda: table_for(goal), last[1])
            return (goal, table), table[state["state"]]

        states = jax.tree.map(lambda part: jnp.asarray(part, jnp.int32), listed(space, states))
        blank = jnp.zeros_like(jax.eval_shape(table_for, memory.goal))
        return lax.scan(one, varying((jnp.int32(_NO_GOAL), blank), memory, states), states)[1]

    def frozen_rule(self, space: Any, memory: _Memory, bonus: bool) -> GoalTable:
        def table_for(goal: Array) -> TableRule:
            rule = self.agent.frozen_rule(space.base, _toward(memory.inner, goal), bonus)
            return tabulated(rule, space.base, listed(space.base, None))

        return GoalTable.of_tables(space, table_for)

    def cpu_lanes(self, space: Any) -> int:
        return 1  # Each episode starts with a plan, for which seeds would wait for each other.


def _toward(memory: Memory, goal: Array) -> Memory:
    return map_parts(Ridge | Counts, lambda statistics: statistics.toward(goal), memory)


def has_copies_for_goals(space: Space) -> bool:
    """Whether `space` has listed goals, and the features of its states alone."""
    return isinstance(space, ListedGoals) and not space.is_joint


def by_goal(agent: Agent) -> Agent:
    """Let an agent of your own learn all the goals of a finite problem at once.

    The moves do not depend on the goal, so one Λ and one set of sums serve every goal. The agent
    sees the states without their goal. Whenever the goal changes it plans again, on statistics in
    which every step that ever led to that state counts as an end.

    Args:
        agent: It must plan from the `fit` of a `blocks.Ridge`, or the `moves` of `blocks.Counts`.
            The built-in agents that do so need no wrapping.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"by_goal needs an Agent, not {type(agent).__name__}")
    return ByGoal(agent)
