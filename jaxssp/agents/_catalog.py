"""Building agents by name, with the constants that each may know read from the problem."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxssp._core import _tree
from jaxssp._core._arguments import choice, integer, require_concrete
from jaxssp._core._identity import has_own_code
from jaxssp._exact._names import place
from jaxssp.agents._advice import warn_of_misfit
from jaxssp.agents._base import Agent, learner_in
from jaxssp.agents._eb_ssp import eb_ssp
from jaxssp.agents._goals._by_goal import has_copies_for_goals
from jaxssp.agents._horizon_free._agent import horizon_free
from jaxssp.agents._levis import levis
from jaxssp.agents._lsvi_adaptive import lsvi_adaptive
from jaxssp.agents._lsvi_ucb import lsvi_ucb, lsvi_ucb_gap
from jaxssp.agents._lsvi_weighted import lsvi_weighted
from jaxssp.agents._neural._dqn import dqn
from jaxssp.agents._neural._lsvi import lsvi_neural
from jaxssp.agents._oafp import oafp
from jaxssp.agents._psrl import psrl
from jaxssp.agents._references import optimal, uniform
from jaxssp.agents._temporal_difference import q_learning, sarsa
from jaxssp.agents._ucbvi import ucbvi
from jaxssp.envs._base import Env
from jaxssp.envs._finite import FiniteEnv

BUILT_IN: dict[str, Callable[..., Agent]] = {
    "lsvi-adaptive": lsvi_adaptive,
    "lsvi-neural": lsvi_neural,
    "lsvi-ucb": lsvi_ucb,
    "lsvi-ucb-gap": lsvi_ucb_gap,
    "lsvi-weighted": lsvi_weighted,
    "horizon-free": horizon_free,
    "oafp": oafp,
    "levis": levis,
    "ucbvi": ucbvi,
    "eb-ssp": eb_ssp,
    "psrl": psrl,
    "sarsa": sarsa,
    "q-learning": q_learning,
    "dqn": dqn,
    "uniform": uniform,
    "optimal": optimal,
}
REVISIONS = dict.fromkeys(BUILT_IN, 1) | {"lsvi-adaptive": 4, "lsvi-weighted": 2, "horizon-free": 3}
"""Raise an agent's revision whenever its results change, so that old and new are never mixed."""

_FLOOR_SHARE = 1e-3
_PASSES_OPTIONS_TO = {"lsvi-ucb-gap": "lsvi-ucb"}


def make(name: str, env: Env, num_episodes: int | None = None, **options: Any) -> Agent:
    """Build an agent by name, reading what it may know (B*, T*, c_min) from the problem.

    Args:
        name: A built-in agent, such as "lsvi-ucb".
        env: A problem. For a stack of problems, the result is a stack of agents.
        num_episodes: K, for the agents whose settings depend on it.
        **options: Arguments of the agent's constructor. They override what the problem says.

    >>> from jaxssp import envs
    >>> make("lsvi-ucb", envs.lower_bound(), num_episodes=1000).horizon
    100
    """
    require_concrete(
        "agents.make",
        (env, num_episodes, options),
        remedy="To vary a number under a transformation, use agent.replace(bonus_scale=...).",
    )
    constructor = BUILT_IN[choice("agent", name, BUILT_IN)]
    if not isinstance(env, Env):
        raise TypeError(f"agents.make needs a problem from jaxssp.envs, not {type(env).__name__}")
    if env.batch_shape:
        problems = (_tree.take(env, i) for i in range(env.batch_shape[0]))
        return stack([make(name, problem, num_episodes, **options) for problem in problems])

    parameters = agent_defaults(name)
    for option in options:
        choice(f"option of {name}", option, parameters)
    space: Any = env.space
    dim = space.base.dim if has_copies_for_goals(space) and space.is_shared else env.dim
    known = {"dim": dim, "reference": env.reference, **env.constants()}
    if num_episodes is not None:
        known["num_episodes"] = integer("num_episodes", num_episodes)
    if known.get("dead_end") is not None and constructor is not optimal:
        raise ValueError(
            f"{place(env._names(), known['dead_end'])} "
            "can be reached, but the goal is not sure to be reached "
            f"from it, so {name} could be trapped there: make the actions that lead to it "
            "unavailable, or give it a way out"
        )

    own = inspect.signature(constructor).parameters
    if "bases" in own:
        known |= _mixture_of(env, name, options)
    arguments = {key: known[key] for key in own if known.get(key) is not None}
    arguments |= {key: value for key, value in _units_of(known).items() if key in own} | options
    required = [key for key, p in own.items() if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
    if "horizon" in own and arguments.get("horizon") is None:
        required += [key for key in ("t_star", "num_episodes") if key in own]
    missing = [key for key in required if key not in arguments]
    if missing:
        raise ValueError(
            f"{name} needs {', '.join(missing)} as an option: the problem does not say"
        )
    agent = constructor(**arguments)
    _init.eval_shape(agent, env.space)  # An agent that cannot handle this space says so now.
    warn_of_misfit(agent, env)
    return agent


@jax.jit
def _init(agent: Agent, space: Any) -> Any:
    """`agent.init` under jit, so that agents that differ only in numbers share one trace."""
    return learner_in(space, agent).init(space)


def _mixture_of(env: Env, name: str, options: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(env, FiniteEnv) or (env.bases is None and "bases" not in options):
        raise ValueError(
            f"{name} needs a linear mixture, and this problem has no bases: build it with "
            "envs.from_mixture, or use an agent that takes features, such as lsvi-ucb"
        )
    return {"bases": env.bases, "costs": env.costs}


def _units_of(constants: dict[str, Any]) -> dict[str, Any]:
    """`cost_scale` and `cost_floor`, as far as a problem's constants give them."""
    if "cost_scale" not in constants:  # An unknown largest cost is taken to be no more than B*.
        return {"cost_scale": min(constants.get("b_star") or 1.0, 1.0)}
    b_star = constants.get("b_star") or constants["cost_scale"]
    t_star = constants.get("t_star")
    floor = _FLOOR_SHARE * b_star / t_star if t_star else 0.0
    return {"cost_floor": floor} if constants.get("c_min", floor) < floor else {}


def agent_defaults(name: str) -> dict[str, Any]:
    """The options that a built-in agent accepts, each with its default or `Parameter.empty`."""
    own = inspect.signature(BUILT_IN[name]).parameters.values()
    found = {option.name: option.default for option in own if option.kind is option.KEYWORD_ONLY}
    passed = agent_defaults(_PASSES_OPTIONS_TO[name]) if name in _PASSES_OPTIONS_TO else {}
    return found | {key: value for key, value in passed.items() if key not in (*found, "t_star")}


def is_default(name: str, option: str, value: Any) -> bool:
    """True if leaving `option` out of `make` would give it this value on every problem."""
    if name not in BUILT_IN or value is None or option in ("cost_scale", "cost_floor"):
        return False
    return bool(agent_defaults(name).get(option) == value)


def revision_of(agent: Agent) -> int | None:
    """The revision of a built-in agent's algorithm, or None for a user's own agent."""
    return None if has_own_code(agent) else REVISIONS.get(agent.settings()["name"])


def require_revision(stored: int | None, revision: int | None) -> None:
    """Refuse to go on from the state of another revision, which would give a curve of neither."""
    if None not in (stored, revision) and stored != revision:
        raise ValueError(
            f"this state is of revision {stored} of its agent, which is now at {revision}: "
            "run it again. The state still gives its curves and its policy"
        )


def stack(agents: Sequence[Agent]) -> Agent:
    """Stack agents that differ only in their numbers, horizons included, for `jax.vmap`."""
    if not agents:
        raise ValueError("agents.stack needs at least one agent")
    if all("max_horizon" in agent.settings() for agent in agents):
        capacity = max(agent.settings()["max_horizon"] for agent in agents)
        agents = [agent.replace(max_horizon=capacity) for agent in agents]
    for agent in agents:
        if len({jax.tree.structure(agent), jax.tree.structure(agents[0])}) > 1:
            raise ValueError(f"only numbers may differ in a stack, but got {agents[0]} and {agent}")
    return _tree.stack(list(agents))
