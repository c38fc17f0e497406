"""Hashes of what a result's settings do not show of its problem, its agent and its probe."""

import dataclasses
import functools
import hashlib
import importlib.metadata
from typing import Any

import jax
import numpy as np

from jaxssp._core._stored import by_path
from jaxssp._core._tracing import shapes_of, trace
from jaxssp._rollout._loop import Job
from jaxssp._rollout._own_code import INPUTS, call_agent, call_probe, call_problem, own_parts
from jaxssp.agents import Agent
from jaxssp.agents._reduction import FiniteHorizon
from jaxssp.envs import Env, FiniteEnv
from jaxssp.envs._checks import MAX_ENTRIES

UNCHECKED = (
    "was begun with other library versions, so a change to its functions since then cannot be "
    "noticed"
)


def of_problem(env: Env) -> dict[str, str]:
    """Hashes of the problem's numbers, wherever they came from, and of its functions."""
    numbers: Any = env
    if isinstance(env, FiniteEnv):
        tables = env.costs, env._targets, env._chances, env._hub_chances, env._move_costs
        space = _features_of(env), env.space.mask
        numbers = space, tables, env._initial_states, env._initial_cdf, env._noise
    found = {"hash_problem_data": _of_numbers(numbers)}
    if type(env) is not FiniteEnv or env._noise is not None:
        program = trace(functools.partial(call_problem, env, env._reference_as_built), *INPUTS)
        found.update(hash_problem=program.digest, hash_libraries=_libraries())
    return found


def _features_of(env: FiniteEnv) -> Any:
    """The whole table if it fits, so that the hash ignores how the features are kept."""
    is_small = env.space.mask.size * env.dim <= MAX_ENTRIES
    return env.space.table if is_small else env.space._kept


def of_agent(agent: Agent, env: Env) -> dict[str, str]:
    """Hashes of the program of a user's agent, or of a built-in agent's arrays."""
    if own_parts(agent):
        program = trace(functools.partial(call_agent, _without_spare_layers(agent), env), *INPUTS)
        return {"hash_agent": program.digest, "hash_libraries": _libraries()}
    has_arrays = any(np.ndim(leaf) for leaf in jax.tree.leaves(agent))
    return {"hash_agent_data": _of_numbers(agent)} if has_arrays else {}


def of_probe(job: Job) -> dict[str, str]:
    """A hash of the probe's program, with every number that it reads."""
    if job.probe is None:
        return {}

    def call(env: Env, agent: Agent, *inputs: Any) -> Any:
        return call_probe(dataclasses.replace(job, env=env, agent=agent), *inputs)

    program = trace(call, *shapes_of((job.env, _without_spare_layers(job.agent))), *INPUTS)
    return {"hash_probe": program.digest, "hash_libraries": _libraries()}


def _without_spare_layers(agent: Agent) -> Agent:
    """An agent's capacity changes no result."""
    if not isinstance(agent, FiniteHorizon):
        return agent
    return dataclasses.replace(agent, max_horizon=int(agent.horizon))


@functools.cache
def _libraries() -> str:
    """Under other versions, the same functions may trace to another program."""
    return " on ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jaxssp", "jax"))


def _of_numbers(tree: Any) -> str:
    """In float32, so that neither JAX's precision nor a machine's last bits have a say."""
    digest = hashlib.sha256()
    for leaf in by_path(tree).values():
        array = np.asarray(leaf)
        digest.update(str(array.shape).encode())
        with np.errstate(over="ignore"):
            rounded = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        digest.update(rounded.tobytes())
    return digest.hexdigest()
