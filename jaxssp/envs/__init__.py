"""Problems: what they are, built-in families, and readers."""

from jaxssp.envs._arrays import from_arrays
from jaxssp.envs._assumptions import Assumptions, check_assumptions
from jaxssp.envs._base import Env, FiniteSpace, Reference, Space
from jaxssp.envs._catalog import make
from jaxssp.envs._factors import from_factors
from jaxssp.envs._files import load
from jaxssp.envs._finite import FiniteEnv, stack, unchecked
from jaxssp.envs._generators import detour, lower_bound, random_linear

__all__ = [
    "Assumptions",
    "Env",
    "FiniteEnv",
    "FiniteSpace",
    "Reference",
    "Space",
    "check_assumptions",
    "detour",
    "from_arrays",
    "from_factors",
    "load",
    "lower_bound",
    "make",
    "random_linear",
    "stack",
    "unchecked",
]
