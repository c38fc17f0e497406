"""Tracing users' own classes and probes, for what their methods do now.

A subclass of `Agent`, `Learner`, `Env`, `Space` or `Reference` has no program until it meets the
rest of a run, and nor has a probe. So it is traced at each call, and a compiled run is reused
only for an equal trace.
"""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from jaxssp._core._identity import has_own_code
from jaxssp._core._tracing import Trace, trace
from jaxssp._core._tree import in_default_float
from jaxssp._rollout import _loop, _probing
from jaxssp._rollout._loop import Job, Stream
from jaxssp.agents import uniform


def trace_of(job: Job) -> Trace:
    """Trace one plan, one step and the probe of a job. Its recorded points are left out."""
    job = dataclasses.replace(job, points=job.points[:1], code=None)
    return trace(_use_each_method, job, np.zeros((len(Stream), 2), np.uint32), True)


def _use_each_method(job: Job, streams: Array, active: Array) -> Any:
    """Call every method that a run calls. The caller's rules of promotion apply to them."""
    job = in_default_float(job)
    env, agent = job.env, job.learner
    state = _loop._plan(job, streams, _loop.first_state(env, agent, streams), active)
    return (
        _loop._step(job, streams, _loop.begin(job, state, 0), active),
        agent.grow(state.agent_state),
        agent.diagnostics(state.agent_state),
        env.features(state.env_state),
        None if has_own_code(env.space) else env.space,  # An agent reads how it keeps features.
        None if job.probe is None else _probing.call(job, state, streams),
    )


def with_own_code(job: Job) -> Job:
    """The job with `code` set if it has a user's class or probe, so that jit sees changes."""
    if not has_own_code((job.env, job.reference, job.agent, job.probe)):
        return job
    is_needed = has_own_code(job.agent) or job.probe is not None
    traced = job if is_needed else dataclasses.replace(job, agent=uniform())
    return dataclasses.replace(job, code=trace_of(traced).key)


def without_probe(job: Job) -> Job:
    """The job without its probe, which the engines never call.

    If the probe was the user's only code, the job shares a program with one that has none.
    """
    code = job.code if has_own_code((job.env, job.reference, job.agent)) else None
    return dataclasses.replace(job, probe=None, code=code)
