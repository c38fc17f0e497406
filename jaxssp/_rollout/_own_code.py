"""Tracing users' own classes and probes, for what their methods do now.

A subclass of `Agent`, `Learner`, `Env`, `Space` or `Reference` has no program until it meets the
rest of a run, and nor has a probe. So it is traced at each call, and a compiled run is reused
only for an equal trace.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._identity import has_own_code
from jaxssp._core._philox import philox_key
from jaxssp._core._tracing import Trace, trace
from jaxssp._core._tree import in_default_float
from jaxssp._rollout import _probing
from jaxssp._rollout._loop import Job, Stream, first_memory, first_state
from jaxssp.agents import Transition


def call_problem(job: Job, words: Array, action: Array) -> Any:
    """Call each method of a job's problem that a run calls. `words` are those of a key."""
    env, reference, key = job.env, job.reference, philox_key(words)
    state = env.reset(key)
    outputs = [state, env.step(key, state, action), env.features(state), env.action_mask(state)]
    if reference is not None:
        outputs += [reference.gap(env.space, state, action), reference.initial_value]
    # A built-in agent also reads how a built-in space keeps its features.
    return outputs, None if has_own_code(env.space) else env.space


def call_agent(job: Job, words: Array, action: Array) -> Any:
    """Likewise, of its agent."""
    agent, space, key, flag = job.agent, job.env.space, philox_key(words), action > 0
    memory, state = first_memory(agent, space), job.env.reset(key)
    step = Transition(state, action, action.astype(float), state, flag, state, flag)
    outputs = (
        agent.plan(space, memory, key, state),
        agent.act(space, memory, key, state),
        agent.observe(space, memory, step),
        agent.status(memory),
        agent.grow(memory),
        agent.diagnostics(memory),
        agent.skips_padding,
    )
    return memory, jax.tree.map(jnp.asarray, outputs)


def call_probe(job: Job, words: Array, action: Array) -> Any:
    """Likewise, its probe."""
    streams = jnp.tile(words, (len(Stream), 1))
    return _probing.call(job, first_state(job.env, job.agent, streams), streams)


def trace_of(job: Job, *calls: Callable[[Job, Array, Array], Any]) -> Trace:
    """One trace of some of the functions above. The job's recorded points have no say in it."""

    def call_all(job: Job, *inputs: Array) -> list[Any]:
        return [call(in_default_float(job), *inputs) for call in calls]

    job = dataclasses.replace(job, points=job.points[:1], code=None)
    return trace(call_all, job, np.zeros(2, np.uint32), np.int32(0))


def with_own_code(job: Job) -> Job:
    """The job, ready to compile what users' classes and probe do now."""
    if not has_own_code((job.env, job.reference, job.agent, job.probe)):
        return job
    calls = [call_problem, *[call_agent] * has_own_code(job.agent)]
    calls += [] if job.probe is None else [call_probe]
    return dataclasses.replace(job, code=trace_of(job, *calls).key)


def without_probe(job: Job) -> Job:
    """The job as the engines take it. Where all else is built in, it compiles as one without."""
    code = job.code if has_own_code((job.env, job.reference, job.agent)) else None
    return dataclasses.replace(job, probe=None, code=code)
