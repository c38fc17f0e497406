"""The hashes of a job's problem, agent and probe, which a result stores for resuming."""

import dataclasses
import hashlib
import importlib.metadata
from typing import Any

import jax
import numpy as np

from jaxssp._core._identity import Identity, has_own_code, identify
from jaxssp._core._stored import by_path
from jaxssp._core._tree import in_default_float
from jaxssp._rollout._loop import Job
from jaxssp._rollout._own_code import trace_of
from jaxssp.agents import uniform
from jaxssp.agents._reduction import FiniteHorizon
from jaxssp.envs import FiniteEnv
from jaxssp.envs._checks import MAX_ENTRIES
from jaxssp.envs._goals._finite import FiniteGoalEnv

TRACED = "traced "  # Prefix of a hash that is comparable only under equal `hash_libraries`.


def of_problem(job: Job) -> tuple[str, Identity]:
    """Return a hash of the problem's arrays, stable across releases, and its full identity."""
    env: Any = job.env
    arrays = found = env
    if isinstance(env, FiniteEnv):
        is_small = env.space.mask.size * env.dim <= MAX_ENTRIES
        space = env.space.table if is_small else env.space._kept, env.space.mask
        tables = env.costs, env._targets, env._chances, env._hub_chances, env._move_costs
        arrays = space, tables, env._initial_states, env._initial_cdf, env._noise
    elif isinstance(env, FiniteGoalEnv):
        arrays = env._defining_parts()
    if has_own_code(env):
        bare = dataclasses.replace(job, agent=uniform(), probe=None)
        known = None if has_own_code(env.space) else env.space
        found = jax.tree.leaves(env), known, trace_of(bare).identity
    draws = [
        jax.config.values[f"jax_{name}"] for name in ("default_prng_impl", "threefry_partitionable")
    ]
    return _of_arrays(arrays), identify(_as_run(found), draws)


def hashes(job: Job, problem: tuple[str, Identity]) -> dict[str, str]:
    """Return a job's `hash_*` settings. A built-in agent's scalars are ordinary settings."""
    agent, found = job.agent, {"hash_problem_data": problem[0], "hash_version": "4"}
    parts = {"hash_problem": problem[1]}
    if isinstance(agent, FiniteHorizon):  # `max_horizon` changes no result, so it is not hashed.
        agent = dataclasses.replace(agent, max_horizon=int(agent.horizon))
    job = dataclasses.replace(job, agent=agent)
    if has_own_code(agent):
        code = trace_of(dataclasses.replace(job, probe=None)).identity
        parts["hash_agent"] = identify(_as_run(jax.tree.leaves(agent)), code)
    elif any(np.ndim(leaf) for leaf in jax.tree.leaves(agent)):
        found["hash_agent_data"], parts["hash_agent"] = _of_arrays(agent), identify(_as_run(agent))
    if job.probe is not None:
        probe: Any = job.probe
        if has_own_code((job.env, agent, probe)):
            probe = jax.tree.leaves(probe), trace_of(job).identity
        parts["hash_probe"] = identify(_as_run(probe))
    whole = identify(parts)
    if whole.is_traced:
        versions = (f"{name} {importlib.metadata.version(name)}" for name in ("jaxssp", "jax"))
        found["hash_libraries"] = " on ".join(versions)
    if whole.unknown:
        found["hash_unknown"] = whole.unknown
    return found | {name: TRACED * each.is_traced + each.digest for name, each in parts.items()}


def _as_run(tree: Any) -> Any:
    """Cast the floats of `tree` to the precision that a run uses."""
    return jax.tree.map(lambda x: x if isinstance(x, Identity) else in_default_float(x), tree)


def _of_arrays(tree: Any) -> str:
    """Hash arrays as float32, so that neither x64 nor a machine's last bits change the hash."""
    digest = hashlib.sha256()
    for path, leaf in by_path(tree).items():
        if "._examples" in path:  # They repeat other arrays.
            continue
        array = np.asarray(leaf)
        digest.update(str(array.shape).encode())
        with np.errstate(over="ignore"):
            rounded = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        digest.update(rounded.tobytes())
    return digest.hexdigest()
