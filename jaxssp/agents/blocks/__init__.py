"""The parts from which the built-in agents are made, and from which you can make your own."""

from jaxssp._core._linalg import cholesky_and_inverse, eigh, solve
from jaxssp._core._loops import iterate, once
from jaxssp._core._numerics import Sum, fold, least_index, matmul
from jaxssp._core._status import first_failure
from jaxssp._core._tree import select
from jaxssp.agents._rules import Rule, TableRule
from jaxssp.agents.blocks._counts import Counts, Moves
from jaxssp.agents.blocks._fixed_point import newton, value_iteration
from jaxssp.agents.blocks._layers import Layers, backward
from jaxssp.agents.blocks._regression import Estimate, Regression
from jaxssp.agents.blocks._ridge import Backup, Fit, Ridge, ridge
from jaxssp.agents.blocks._sparse_weights import SparseWeights
from jaxssp.agents.blocks._variance import inverse_variance
from jaxssp.agents.blocks._weight_rules import LinearRule, SparseRule, narrowed

__all__ = [
    "Backup",
    "Counts",
    "Estimate",
    "Fit",
    "Layers",
    "LinearRule",
    "Moves",
    "Regression",
    "Ridge",
    "Rule",
    "SparseRule",
    "SparseWeights",
    "Sum",
    "TableRule",
    "backward",
    "cholesky_and_inverse",
    "eigh",
    "first_failure",
    "fold",
    "inverse_variance",
    "iterate",
    "least_index",
    "matmul",
    "narrowed",
    "newton",
    "once",
    "ridge",
    "select",
    "solve",
    "value_iteration",
]
