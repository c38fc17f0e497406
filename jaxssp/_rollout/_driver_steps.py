"""Checking the steps that a caller hands to a `Driver`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._rollout._driver_columns import (
    at_step,
    column_of,
    indices_of,
    is_numeric,
    numbers_of,
    require_next_states,
)
from jaxssp._rollout._driver_parts import where_rows
from jaxssp._rollout._driver_states import StateReader
from jaxssp.agents._base import Transition
from jaxssp.envs._goals._spaces import GoalSpace, ListedGoals
from jaxssp.envs._spaces import FiniteSpace, Space, State


class StepReader:
    """Reads the states and the steps of one space. `example` is as for `StateReader`."""

    def __init__(self, space: Space, example: State = None) -> None:
        self._space = space
        if isinstance(space, GoalSpace):
            example = space.state_shapes()
        self._state_reader = StateReader(space, example)

    def states(self, states: Any, count: int | None = None, is_zipped: bool = False) -> State:
        """[n] A column of states, checked and made into arrays."""
        if isinstance(self._space, FiniteSpace):
            return indices_of("state", states, self._space.num_states, count)
        return self._listed("state", self._state_reader.states(states, count, is_zipped))

    def _listed(self, name: str, states: State) -> State:
        """`states`, after a check that a finite problem with many goals has each of them."""
        if isinstance(space := self._space, ListedGoals):
            indices_of(name, states["state"], space.base.num_states)
            goals = indices_of("goal", states["goal"], space.base.num_states)
            if not (is_known := np.asarray(space.rows)[goals] >= 0).all():
                step = int(is_known.argmin())
                raise ValueError(
                    f"goal {goals[step]}{at_step(step, len(goals))} is neither among the problem's "
                    "goals nor held out"
                )
        return states

    def steps(
        self, states: Any, actions: Any, costs: Any, next_states: Any, at_goal: Any
    ) -> Transition:
        """[n] Transitions, from the five columns of a log.

        The state after a reset is not known yet, so at the goal `upcoming` is the step's own state.
        """
        space = self._space
        is_zipped = isinstance(costs, tuple)
        costs = _costs(costs)
        count = len(costs)
        actions = indices_of("action", actions, space.num_actions, count)
        at_goal = indices_of("at_goal", at_goal, 2, count).astype(bool)
        states = self.states(states, count, is_zipped)
        if next_states is None:
            next_states = [None] * count
        if isinstance(space, FiniteSpace):
            next_states = _next_numbers(next_states, at_goal, space.num_states)
        else:
            next_states = self._state_reader.next_states(next_states, states, at_goal, is_zipped)
        if isinstance(space, GoalSpace):
            _require_own_goals(space, states, self._listed("next_state", next_states), at_goal)
        if not (allowed := np.asarray(_are_allowed(space, states, actions))).all():
            step = int(allowed.argmin())
            raise ValueError(
                f"action {actions[step]}{at_step(step, count)} is one that its state lacks"
            )
        upcoming = jax.tree.map(functools.partial(where_rows, at_goal), states, next_states)
        fields: Any = states, actions, costs, next_states, at_goal, upcoming, np.ones(count, bool)
        return Transition(*fields)


@jax.jit
def _are_allowed(space: Space, states: State, actions: Array) -> Array:
    return jax.vmap(lambda state, action: space.action_mask(state)[action])(states, actions)


def _require_own_goals(space: GoalSpace, states: State, next_states: State, at_goal: Any) -> None:
    """Refuse steps that would mislead an agent about the other goals."""
    has_changed = np.reshape(states["goal"] != next_states["goal"], (len(at_goal), -1)).any(axis=1)
    is_reached = np.asarray(_are_reached(space, next_states))
    if (is_wrong := has_changed | (at_goal != is_reached)).any():
        step = int(is_wrong.argmax())
        raise ValueError(
            f"next_state{at_step(step, len(at_goal))} must keep the goal of its state, and be at "
            "that goal just if at_goal says so. With many goals, give it at the goal too"
        )


@jax.jit
def _are_reached(space: GoalSpace, states: State) -> Array:
    return jax.vmap(space.is_reached)(states)


def _costs(values: Any) -> np.ndarray:
    numbers = numbers_of("cost", values)
    with np.errstate(over="ignore"):
        costs = numbers.astype(jnp.result_type(float))
    is_valid = np.isfinite(costs) & (costs >= 0)
    if not is_valid.all():
        step = int(is_valid.argmin())
        raise ValueError(
            f"cost must be finite in {costs.dtype}, and at least 0, not {numbers[step]:g}"
            f"{at_step(step, len(costs))}"
        )
    return costs


def _next_numbers(next_states: Any, at_goal: np.ndarray, num_states: int) -> np.ndarray:
    """[n] The next states of a finite space. At the goal, any value stands for state S."""
    column = column_of("next_state", next_states, len(at_goal))
    if not is_numeric(column):
        require_next_states(column, at_goal)
        column = [0 if ended else state for state, ended in zip(column, at_goal, strict=True)]
    numbers = np.where(at_goal, 0, numbers_of("next_state", column))
    return np.where(at_goal, np.int32(num_states), indices_of("next_state", numbers, num_states))
