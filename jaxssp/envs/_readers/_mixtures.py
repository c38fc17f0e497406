"""Problems from the bases of a linear mixture."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from jaxssp._core._arguments import require_concrete
from jaxssp.envs import _checks
from jaxssp.envs._finite import FiniteEnv, from_model
from jaxssp.envs._readers._factors import product


def from_mixture(
    bases: Any, theta: Any, costs: Any, initial: Any = 0, *, features: Any = None
) -> FiniteEnv:
    """Build the linear mixture SSP P(s' | s, a) = Σ θ_i P_i(s' | s, a), and solve it.

    `levis` is told the bases and the costs, and learns θ. Other agents see a finite problem.

    Args:
        bases: [d, S, A, S + 1] The P_i, whose last column is the goal. Their entries may be
            negative. A pair that is zero in all of them is an action that its state lacks.
        theta: [d] θ.
        costs: [S, A], or one number.
        initial: A state, or [S] probabilities.
        features: [S, A, k], for the agents that take features; one-hot by default.

    >>> env = from_mixture([[[[1, 0]]], [[[0, 1]]]], [0.75, 0.25], 1.0)
    >>> float(env.reference.initial_value), env.bases.shape
    (4.0, (2, 1, 1, 2))
    """
    require_concrete("envs.from_mixture", (bases, theta, costs, initial, features))
    bases, theta = checked_bases(bases), _checks.numbers("theta", theta)
    costs = _checks.numbers("costs", costs)
    precision = _checks.precision_of(bases, theta, costs)
    dim, states, actions, _ = bases.shape
    if theta.shape != (dim,):
        raise ValueError(f"theta must have shape [{dim}], like the bases, not {list(theta.shape)}")
    _checks.require_finite("theta", theta, ("coordinate",))
    if costs.shape not in ((), (states, actions)):
        raise ValueError(f"costs must have shape [{states}, {actions}], not {list(costs.shape)}")

    bases = bases.astype(np.float64)
    rows = product(np.moveaxis(bases, 0, -1), theta.astype(np.float64), precision)
    if (vanished := bases.any(axis=(0, 3)) & ~rows.any(axis=2)).any():
        state, action = np.argwhere(vanished)[0]
        raise ValueError(f"the probabilities at state {state}, action {action} sum to 0, not 1")
    model = _checks.checked_model(
        sparse.coo_array(rows.reshape(states * actions, -1)),
        np.broadcast_to(costs, (states, actions)),
        initial,
        precision=precision,
        features=features,
    )
    return from_model(dataclasses.replace(model, bases=bases))


def checked_bases(bases: Any) -> np.ndarray:
    """[d, S, A, S + 1] finite numbers, in the caller's own precision."""
    bases = _checks.numbers("bases", bases)
    if bases.ndim != 4 or 0 in bases.shape or bases.shape[3] != bases.shape[1] + 1:
        raise ValueError(
            "bases must have shape [d, S, A, S + 1], with a last column for the goal, not "
            f"{list(bases.shape)}"
        )
    _checks.require_finite("the entry", bases, ("basis", "state", "action", "next state"))
    return bases
