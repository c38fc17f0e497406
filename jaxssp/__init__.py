"""Learning stochastic shortest path problems with linear features, in JAX."""

from jaxssp import agents, envs, experiment, plot, probes
from jaxssp._core._status import Status
from jaxssp._exact._solver import Solution
from jaxssp._rollout._conformance import check_agent, check_env
from jaxssp._rollout._driver import Driver
from jaxssp._rollout._evaluation import Rollouts, evaluate, rollouts
from jaxssp._rollout._loop import RunState
from jaxssp._rollout._record import Record
from jaxssp._rollout._result import Result, load_result
from jaxssp._rollout._run import init, run
from jaxssp._sweep._sweep import sweep
from jaxssp.envs._values import optimal_values, policy_values
from jaxssp.envs._values._solved import solve

__version__ = "0.4.0"

__all__ = [
    "Driver",
    "Record",
    "Result",
    "Rollouts",
    "RunState",
    "Solution",
    "Status",
    "agents",
    "check_agent",
    "check_env",
    "envs",
    "evaluate",
    "experiment",
    "init",
    "load_result",
    "optimal_values",
    "plot",
    "policy_values",
    "probes",
    "rollouts",
    "run",
    "solve",
    "sweep",
]
