"""Problems: what they are, built-in families, and readers."""

from jaxssp.envs._base import Env, Reference
from jaxssp.envs._catalog import make
from jaxssp.envs._families._acrobot import acrobot
from jaxssp.envs._families._generators import detour, lower_bound, random_linear, random_mixture
from jaxssp.envs._families._gridworld import grid_3x4, gridworld
from jaxssp.envs._families._hidden_chain import hidden_chain
from jaxssp.envs._families._mountain_car import mountain_car
from jaxssp.envs._families._navigation import navigation
from jaxssp.envs._families._pendulum import pendulum
from jaxssp.envs._families._puddle_world import puddle_world
from jaxssp.envs._families._racetrack import racetrack
from jaxssp.envs._families._tabular import chain, deep_sea, lottery, random_mdp
from jaxssp.envs._features._assumptions import Assumptions, check_assumptions
from jaxssp.envs._features._attaching import make_space, with_features
from jaxssp.envs._features._base import Features, sparse_features
from jaxssp.envs._features._continuous import (
    fourier_features,
    radial_features,
    random_features,
    tile_features,
)
from jaxssp.envs._features._tables import aggregation, tile_coding
from jaxssp.envs._finite import FiniteEnv, unchecked
from jaxssp.envs._functions import from_functions
from jaxssp.envs._goals._building import with_goals
from jaxssp.envs._noise import with_cost_noise
from jaxssp.envs._readers._arrays import from_arrays
from jaxssp.envs._readers._factors import from_factors
from jaxssp.envs._readers._files import load
from jaxssp.envs._readers._gymnasium import from_gymnasium, to_gymnasium
from jaxssp.envs._readers._mixtures import from_mixture
from jaxssp.envs._spaces import FiniteSpace, Space
from jaxssp.envs._stacking import stack
from jaxssp.envs._suites._gymnax import from_gymnax
from jaxssp.envs._suites._jumanji import from_jumanji
from jaxssp.envs._suites._navix import from_navix
from jaxssp.envs._suites._xminigrid import from_xminigrid

__all__ = [
    "Assumptions",
    "Env",
    "Features",
    "FiniteEnv",
    "FiniteSpace",
    "Reference",
    "Space",
    "acrobot",
    "aggregation",
    "chain",
    "check_assumptions",
    "deep_sea",
    "detour",
    "fourier_features",
    "from_arrays",
    "from_factors",
    "from_functions",
    "from_gymnasium",
    "from_gymnax",
    "from_jumanji",
    "from_mixture",
    "from_navix",
    "from_xminigrid",
    "grid_3x4",
    "gridworld",
    "hidden_chain",
    "load",
    "lottery",
    "lower_bound",
    "make",
    "make_space",
    "mountain_car",
    "navigation",
    "pendulum",
    "puddle_world",
    "racetrack",
    "radial_features",
    "random_features",
    "random_linear",
    "random_mdp",
    "random_mixture",
    "sparse_features",
    "stack",
    "tile_coding",
    "tile_features",
    "to_gymnasium",
    "unchecked",
    "with_cost_noise",
    "with_features",
    "with_goals",
]
