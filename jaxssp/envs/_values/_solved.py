"""Exact values of a problem and of any policy on it."""

import functools
from typing import Any

import numpy as np

from jaxssp._core._arguments import integer, require_concrete
from jaxssp._exact._capped import capped_values
from jaxssp._exact._model import Model
from jaxssp._exact._names import place
from jaxssp._exact._policy_values import policy_values
from jaxssp._exact._solver import Solution
from jaxssp.envs import Env
from jaxssp.envs._finite import exact
from jaxssp.envs._goals._finite import FiniteGoalEnv
from jaxssp.envs._values import _goals


def solve(env: Env) -> Solution:
    """The optimum of a finite problem, in float64 whatever precision JAX runs in.

    For a stack of problems, every field gains a first axis. With many goals, the values, the
    Q-values, the policy and the hitting times have a row for each of `env.goals`.

    >>> from jaxssp import envs
    >>> solve(envs.from_arrays([[[0.999, 0.001]]], [[1.0]])).initial_value
    1000.0
    """
    return _goals.solve(env) if isinstance(env, FiniteGoalEnv) else exact(env, "jaxssp.solve")[1]


def evaluate(env: Env, policy: Any, max_steps: int | None = None) -> np.ndarray:
    """[S] float64: the exact value of [S] actions, or of [S, A] probabilities. Or one a goal."""
    require_concrete("jaxssp.evaluate", policy)
    values_of = functools.partial(_values, max_steps=max_steps)
    if isinstance(env, FiniteGoalEnv):
        return _goals.evaluate(env, np.asarray(policy), values_of)
    model, _ = exact(env, "jaxssp.evaluate")
    if env.batch_shape:
        raise ValueError("jaxssp.evaluate takes one problem, not a stack")
    return values_of(model, policy)


def _values(model: Model, policy: Any, max_steps: int | None) -> np.ndarray:
    states, actions = model.mask.shape
    table = np.asarray(policy)
    if table.shape == (states,):
        table = table[:, None] == np.arange(actions)
    elif table.shape != (states, actions):
        raise ValueError(
            f"policy must be [{states}] actions or [{states}, {actions}] probabilities, "
            f"not {table.dtype}{list(table.shape)}; evaluate seeds one at a time"
        )
    table = np.where(model.mask, table, 0).astype(np.float64)
    sums = table.sum(axis=1)
    bad = model.mask.any(axis=1) & ~((table >= 0).all(axis=1) & (np.abs(sums - 1) < 1e-5))
    if bad.any():
        raise ValueError(
            f"the policy at {place(model.names, int(bad.argmax()))} is "
            f"{np.asarray(policy)[bad.argmax()]}, which is not an available action or a "
            "distribution over them"
        )
    table /= np.where(sums > 0, sums, 1)[:, None]
    if max_steps is None:
        return policy_values(model, table)
    return capped_values(model, table, integer("max_steps", max_steps, high=2**63 - 1))
