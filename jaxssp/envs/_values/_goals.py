"""Exact values on a finite problem with many goals: a row for each of `env.goals`."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxssp._core._progress import bar
from jaxssp._exact._goals import toward
from jaxssp._exact._model import Model
from jaxssp._exact._solver import Solution, least_gap
from jaxssp.envs._goals._finite import FiniteGoalEnv, exact, mean_over


def solve(env: FiniteGoalEnv) -> Solution:
    moves, best = exact(env, "jaxssp.solve")
    q_values = np.empty((*best.values.shape, env.num_actions))
    for row, (goal, values) in enumerate(zip(env.goals, best.values, strict=True)):
        q_values[row] = moves.q_values(values, moves.mask & (moves.expect(np.isinf(values)) == 0))
        q_values[row, np.arange(len(values)), best.policy[row]] = values
        q_values[row, goal] = np.where(moves.mask[goal], 0, np.inf)
    reachable = dataclasses.replace(moves, initial=env.chances.sum(axis=0)).reachable()
    counted, constants = reachable & np.isfinite(best.values), env.constants()
    return Solution(
        values=best.values,
        q_values=q_values,
        policy=best.policy,
        hitting_times=best.hitting_times,
        reachable=reachable,
        initial_value=mean_over(env.chances, best.values),
        **{name: constants[name] for name in ("b_star", "t_star", "c_min")},
        gap_min=least_gap(q_values[counted], best.values[counted], moves, best.error_bound),
        error_bound=best.error_bound,
    )


def evaluate(
    env: FiniteGoalEnv, tables: np.ndarray, values_of: Callable[[Model, np.ndarray], np.ndarray]
) -> np.ndarray:
    """[G, S] `values_of(model, table)` for each goal's problem, and its table of the policy."""
    moves = exact(env, "jaxssp.evaluate")[0]
    if tables.shape[:2] != (shape := (len(env.goals), env.num_states)):
        raise ValueError(
            f"policy must be {list(shape)} actions or {[*shape, env.num_actions]} probabilities, "
            f"with a row for each of env.goals, not {tables.dtype}{list(tables.shape)}"
        )
    values = np.empty(shape)
    for row, goal in enumerate(bar(len(values), iterable=env.goals, desc="goals", delay=3)):
        values[row] = values_of(toward(moves, goal), tables[row])
        values[row, goal] = 0
    return values
