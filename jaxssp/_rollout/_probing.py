"""Calling a probe at each recorded point.

The seeds of a batch go to the next point, and are probed there together. A seed that waits is left
exactly as it is, and a probe's output goes nowhere else, so probing changes no trajectory.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import is_typed_key
from jaxssp._core._loops import replace_in_any_lane, varying, while_any_lane
from jaxssp._core._tree import pytree
from jaxssp._rollout import _loop
from jaxssp._rollout._loop import Job, Progress, RunState, Stream

_NO_PLANS_NUMBER = 2**32 - 1  # So a probe's draws are not among the run's.


@pytree
class Probed:
    values: Any  # [points, ...] each leaf; 0 until reached.
    count: Array  # [] int32: points filled.


def call(job: Job, state: RunState, streams: Array) -> Any:
    """The probe's output, as arrays."""
    assert job.probe is not None
    key = _loop.stream_key(streams, Stream.PLAN, jnp.uint32(_NO_PLANS_NUMBER))
    words = jax.random.bits(jax.random.fold_in(key, state.episodes), (2,), jnp.uint32)
    key = jax.random.wrap_key_data(words, impl="threefry2x32")  # All of JAX's samplers take it.
    return jax.tree.map(_as_array, job.probe(job.env, job.agent, state.agent_state, key))


def _as_array(leaf: Any) -> Array:
    if isinstance(leaf, str) or is_typed_key(leaf):
        raise TypeError(f"a probe must return numbers, or a pytree of them, not {leaf!r}")
    return jnp.asarray(leaf)


def begin(job: Job, progress: Progress, streams: Array, points: int) -> Probed:
    """Zeros for the probe's values at `points` points. Those already passed count as filled."""
    shapes = jax.eval_shape(call, job, progress.state, streams)
    values = jax.tree.map(lambda x: jnp.zeros((points, *x.shape), x.dtype), shapes)
    return Probed(values, progress.recorded)


def probe(job: Job, streams: Array, progress: Progress, probed: Probed) -> Probed:
    """Call the probe and store its value, if the seed has reached a point that lacks one."""
    is_due = probed.count < progress.recorded
    blank = jax.tree.map(lambda table: table[0], probed.values)
    row = replace_in_any_lane(is_due, lambda: call(job, progress.state, streams), blank)

    def write(table: Array, entry: Array) -> Array:
        return table.at[jnp.where(is_due, probed.count, len(table))].set(entry, mode="drop")

    return Probed(jax.tree.map(write, probed.values, row), progress.recorded)


def up_to(job: Job, points: Array) -> Job:
    """The job that ends once that many points are recorded, or where `job` does."""
    return dataclasses.replace(job, num_points=jnp.minimum(points, job.num_points))


def advance(job: Job, streams: Array, progress: Progress) -> tuple[Progress, Probed]:
    """Run to the end, with a probe at each point."""

    def to_next_point(carry: tuple[Progress, Probed]) -> tuple[Progress, Probed]:
        progress, probed = carry
        progress, _ = _loop.advance(up_to(job, progress.recorded + 1), streams, progress)
        return progress, probe(job, streams, progress, probed)

    first = varying((progress, begin(job, progress, streams, len(job.points))), job, streams)
    return while_any_lane(lambda carry: _loop.is_running(job, carry[0]), to_next_point, first)


def concluded(probed: Probed) -> Any:
    """The probe's values, with NaN for floats at the points that the seed did not reach."""

    def marked(table: Array) -> Array:
        if not jnp.issubdtype(table.dtype, jnp.inexact):
            return table
        is_reached = jnp.arange(len(table)) < probed.count
        return jnp.where(is_reached.reshape(-1, *[1] * (table.ndim - 1)), table, jnp.nan)

    return jax.tree.map(marked, probed.values)
