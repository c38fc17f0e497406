"""Compiling users' own classes under what their methods do now.

A subclass of `Agent`, `Learner`, `Env`, `Space` or `Reference` has no program until it meets the
rest of a run, and nor has a probe. So it is traced at each call, and a compiled run is reused
only for an equal trace.
"""

import dataclasses
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._philox import philox_key
from jaxssp._core._tracing import is_built_in, shapes_of, trace
from jaxssp._core._tree import in_default_float
from jaxssp._rollout import _probing
from jaxssp._rollout._loop import Job, Stream, first_memory, first_state
from jaxssp.agents import Agent, Learner, Transition
from jaxssp.envs import Env, Reference, Space

INPUTS = np.zeros(2, np.uint32), np.int32(0)
"""The words of a key, and an action, with which the functions below are traced."""

_KNOWN: dict[Hashable, Hashable] = {}


def own_parts(tree: Any) -> list[Any]:
    """The parts of `tree` whose classes the user wrote."""

    def is_own(node: Any) -> bool:
        return isinstance(node, Agent | Learner | Env | Space | Reference) and not is_built_in(node)

    return [node for node in jax.tree.leaves(tree, is_leaf=is_own) if is_own(node)]


def call_problem(env: Env, reference: Reference | None, words: Array, action: Array) -> Any:
    """Call each method of a problem that a run calls."""
    env, reference = in_default_float((env, reference))
    key = philox_key(words)
    state = env.reset(key)
    outputs = [state, env.step(key, state, action), env.features(state), env.action_mask(state)]
    if reference is not None:
        outputs += [reference.gap(env.space, state, action), reference.initial_value]
    return outputs


def call_agent(agent: Agent, env: Env, words: Array, action: Array) -> Any:
    """Likewise, of an agent."""
    agent, env = in_default_float((agent, env))
    memory = first_memory(agent, env.space)
    state = env.reset(philox_key(words))
    space, key, flag = env.space, philox_key(words), action > 0
    step = Transition(state, action, action.astype(float), state, flag, state, flag)
    outputs = (
        agent.plan(space, memory, key, state),
        agent.act(space, memory, key, state),
        agent.observe(space, memory, step),
        agent.status(memory),
        agent.grow(memory),
        agent.diagnostics(memory),
    )
    return memory, jax.tree.map(jnp.asarray, outputs)


def call_probe(job: Job, words: Array, action: Array) -> Any:
    """Likewise, a job's probe."""
    job, streams = in_default_float(job), jnp.tile(words, (len(Stream), 1))
    return _probing.call(job, first_state(job.env, job.agent, streams), streams)


def _call_own(job: Job, *inputs: Array) -> Any:
    return (
        call_problem(job.env, job.reference, *inputs),
        call_agent(job.agent, job.env, *inputs) if own_parts(job.agent) else None,
        None if job.probe is None else call_probe(job, *inputs),
    )


def key_of_run(job: Job, *, quick: bool) -> Hashable:
    """The key under which to compile a run; None if all its code is built in.

    JAX keeps each fresh trace for good, which a loop of short runs cannot afford. So if `quick`,
    objects that have run before keep the inner loops and `jit`s that they had then, until anything
    else in their trace changes.
    """
    parts = own_parts((job.env, job.agent, job.reference))
    if job.probe is not None:
        parts.append(job.probe.func)
    if not parts:
        return None
    # The number of points has no say in the key.
    bare = dataclasses.replace(job, points=job.points[:1], code=None)
    arguments = shapes_of(bare), *INPUTS
    if not quick:
        return trace(_call_own, *arguments).key, bool(job.agent.skips_padding)
    seen = tuple(map(id, parts)), trace(_call_own, *arguments, afresh=False).key
    if seen not in _KNOWN:
        _KNOWN[seen] = key_of_run(job, quick=False)
        for part in parts:
            weakref.finalize(part, _KNOWN.pop, seen, None)
    return _KNOWN[seen]


def without_probe(job: Job) -> Job:
    """The job as the engines take it. Where all else is built in, it compiles as one without."""
    has_own_code = own_parts((job.env, job.agent, job.reference))
    return dataclasses.replace(job, probe=None, code=job.code if has_own_code else None)
