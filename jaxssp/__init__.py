"""Learning stochastic shortest path problems with linear features, in JAX."""

from jaxssp import agents, envs, experiment, plot
from jaxssp._conformance import check_agent, check_env
from jaxssp._exact import evaluate, solve
from jaxssp._record import Record
from jaxssp._result import Result, load_result
from jaxssp._rollout import RunState
from jaxssp._run import init, run
from jaxssp._solver import Solution
from jaxssp._status import Status
from jaxssp._sweep import sweep

__all__ = [
    "Record",
    "Result",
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
    "plot",
    "run",
    "solve",
    "sweep",
]
