"""Agents: the protocol, the algorithms, and `make`, which builds one by name."""

from jaxssp.agents import blocks
from jaxssp.agents._base import Agent, Frozen, Transition
from jaxssp.agents._catalog import make, stack
from jaxssp.agents._eb_ssp import eb_ssp
from jaxssp.agents._goals._by_goal import by_goal
from jaxssp.agents._goals._hindsight import in_hindsight
from jaxssp.agents._horizon_free._agent import horizon_free
from jaxssp.agents._levis import levis
from jaxssp.agents._lsvi_adaptive import lsvi_adaptive
from jaxssp.agents._lsvi_ucb import lsvi_ucb, lsvi_ucb_gap
from jaxssp.agents._lsvi_weighted import lsvi_weighted
from jaxssp.agents._neural._dqn import dqn
from jaxssp.agents._neural._lsvi import lsvi_neural
from jaxssp.agents._oafp import oafp
from jaxssp.agents._policy_files import load_policy
from jaxssp.agents._psrl import psrl
from jaxssp.agents._reduction import Interval, Learner, finite_horizon
from jaxssp.agents._references import optimal, uniform
from jaxssp.agents._temporal_difference import q_learning, sarsa
from jaxssp.agents._ucbvi import ucbvi

__all__ = [
    "Agent",
    "Frozen",
    "Interval",
    "Learner",
    "Transition",
    "blocks",
    "by_goal",
    "dqn",
    "eb_ssp",
    "finite_horizon",
    "horizon_free",
    "in_hindsight",
    "levis",
    "load_policy",
    "lsvi_adaptive",
    "lsvi_neural",
    "lsvi_ucb",
    "lsvi_ucb_gap",
    "lsvi_weighted",
    "make",
    "oafp",
    "optimal",
    "psrl",
    "q_learning",
    "sarsa",
    "stack",
    "ucbvi",
    "uniform",
]
