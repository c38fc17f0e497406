"""The parts from which the built-in agents are made, and from which you can make your own."""

from jaxssp._core._linalg import cholesky_and_inverse, solve
from jaxssp._core._loops import once
from jaxssp._core._numerics import Sum
from jaxssp.agents.blocks._counts import Counts, Moves
from jaxssp.agents.blocks._fixed_point import newton, value_iteration
from jaxssp.agents.blocks._layers import Layers, backward
from jaxssp.agents.blocks._regression import Estimate, Regression
from jaxssp.agents.blocks._ridge import Backup, Fit, Ridge, ridge
from jaxssp.agents.blocks._sparse_weights import SparseWeights
from jaxssp.agents.blocks._variance import inverse_variance

__all__ = [
    "Backup",
    "Counts",
    "Estimate",
    "Fit",
    "Layers",
    "Moves",
    "Regression",
    "Ridge",
    "SparseWeights",
    "Sum",
    "backward",
    "cholesky_and_inverse",
    "inverse_variance",
    "newton",
    "once",
    "ridge",
    "solve",
    "value_iteration",
]
