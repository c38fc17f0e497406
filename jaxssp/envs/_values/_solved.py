"""Exact values of a problem and of any policy on it."""

from typing import Any

import numpy as np

from jaxssp._core._arguments import integer, require_concrete
from jaxssp._exact._capped import capped_values
from jaxssp._exact._names import place
from jaxssp._exact._policy_values import policy_values
from jaxssp._exact._solver import Solution
from jaxssp.envs import Env
from jaxssp.envs._finite import exact


def solve(env: Env) -> Solution:
    """The optimum of a finite problem, in float64 whatever precision JAX runs in.

    For a stack of problems, every field gains a first axis.

    >>> from jaxssp import envs
    >>> solve(envs.from_arrays([[[0.999, 0.001]]], [[1.0]])).initial_value
    1000.0
    """
    return exact(env, "jaxssp.solve")[1]


def evaluate(env: Env, policy: Any, max_steps: int | None = None) -> np.ndarray:
    """[S] float64: the exact value of [S] actions, or of [S, A] probabilities."""
    model, _ = exact(env, "jaxssp.evaluate")
    require_concrete("jaxssp.evaluate", policy)
    if env.batch_shape:
        raise ValueError("jaxssp.evaluate takes one problem, not a stack")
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
