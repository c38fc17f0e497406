"""Problems from the factors of a linear SSP."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxssp._core._arguments import require_concrete
from jaxssp._exact._model import Model
from jaxssp.envs import _checks
from jaxssp.envs._finite import FiniteEnv, from_model

_MAX_TABULATED = 2**22
"""Above this many transition probabilities, non-negative factors are never multiplied out."""


def from_factors(features: Any, theta: Any, mu: Any, initial: Any = 0) -> FiniteEnv:
    """Build the linear SSP c(s, a) = φ(s, a)ᵀθ, P(s' | s, a) = φ(s, a)ᵀμ(s'), and solve it.

    With non-negative φ and μ, time and memory grow linearly in S.

    Args:
        features: [S, A, d] φ. A zero row is an action that its state lacks.
        theta: [d] θ.
        mu: [S + 1, d] μ; the last row is the goal.
        initial: A state, or [S] probabilities.
    """
    require_concrete(
        "envs.from_factors",
        (features, theta, mu, initial),
        remedy="To build a problem under jit, use envs.unchecked.",
    )
    return from_model(factored_model(features, theta, mu, initial))


def factored_model(features: Any, theta: Any, mu: Any, initial: Any = 0) -> Model:
    features = _checks.numbers("features", features)
    theta, mu = _checks.numbers("theta", theta), _checks.numbers("mu", mu)
    precision = _checks.precision_of(features, theta, mu)
    features = _checks.checked_features(features)
    theta, mu = theta.astype(np.float64), mu.astype(np.float64)
    states, actions, dim = features.shape
    if theta.shape != (dim,):
        raise ValueError(f"theta must have shape [{dim}], not {list(theta.shape)}")
    if mu.shape != (states + 1, dim):
        raise ValueError(
            f"mu must have shape [{states + 1}, {dim}], with a last row for the goal, "
            f"not {list(mu.shape)}"
        )
    _checks.require_finite("theta", theta, ("coordinate",))
    _checks.require_finite("mu", mu, ("next state", "coordinate"))

    pairs = features.reshape(-1, dim)
    hubs = None
    if len(pairs) * len(mu) > _MAX_TABULATED and min(pairs.min(), mu.min()) >= 0:
        masses = mu.sum(axis=0)
        rows = pairs * masses
        hubs = (mu / np.where(masses > 0, masses, 1)).T
    else:
        _checks.require_size("with negative factors, the transitions", states, actions, states + 1)
        rows = product(pairs, mu.T, precision)
    return _checks.checked_model(
        sparse.coo_array(rows),
        product(features, theta, precision),
        initial,
        precision=precision,
        features=features,
        hubs=hubs,
    )


def product(left: np.ndarray, right: np.ndarray, precision: float) -> np.ndarray:
    """left @ right, with an exact zero wherever the terms cancel to rounding."""
    product = left @ right
    return np.where(np.abs(product) <= 4 * precision * (np.abs(left) @ np.abs(right)), 0.0, product)
