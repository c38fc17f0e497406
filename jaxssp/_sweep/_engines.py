"""The two ways to advance a tile's state: the rollout under vmap, and the fused kernel."""

import dataclasses
import functools
import time
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxssp import _fused
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._status import Status
from jaxssp._rollout import _loop
from jaxssp._rollout._loop import Job, Progress, over_lanes

_CALLS_IN_A_CHUNK = 4


class Pause(NamedTuple):
    """What the host reads from a tile between two chunks."""

    running: Array  # [] bool: some seed is still running.
    full: Array  # [] bool: some seed waits for a larger buffer.
    episodes: Array  # [seeds] int32
    steps: Array  # [seeds] int32


@usual_promotion
def _pause(job: Job, progress: Progress) -> Pause:
    full = _loop.final_status(job, progress) == Status.BUFFER_FULL.value
    running, state = _loop.is_running(job, progress), progress.state
    return Pause(running.any(), full.any(), state.episodes, state.steps)


@functools.partial(jax.jit, donate_argnames="progress")
def advance_in_jax(
    job: Job, streams: Array, progress: Progress, budget: Array
) -> tuple[Progress, Pause, Array]:
    advance = functools.partial(_loop.advance, budget=budget)
    progress, passes = over_lanes(advance, job, streams, progress, out_axes=(0, None))
    return progress, _pause(job, progress), passes


@functools.partial(jax.jit, static_argnames="kernel", donate_argnames="progress")
def advance_fused(
    job: Job, streams: Array, progress: Progress, seconds: Array, kernel: _fused.Kernel
) -> tuple[Progress, Pause]:
    progress = kernel.entry.advance(kernel, job, streams, progress, seconds)
    return progress, _pause(job, progress)


class JaxEngine:
    """Advances a tile with the vmapped rollout, in chunks of about a given time.

    XLA has no clock, so a chunk has a budget of plans and steps, which is adjusted by how long the
    last chunk took. A call also has a fixed cost, which can be most of a plan's, and which fewer
    steps do not lower. So a chunk may take several times as long as a call of one step.
    """

    def __init__(self, job: Job, streams: Array) -> None:
        self._streams = streams
        self._budget = np.array([1, 256], np.int32)  # Of plans, and of steps.
        self._shortest_call = 0.0

    def compile(self, job: Job, progress: Progress) -> Progress:
        return advance_in_jax(job, self._streams, progress, np.zeros(2, np.int32))[0]

    def advance(self, job: Job, progress: Progress, seconds: float) -> tuple[Progress, Pause]:
        def allowed() -> np.ndarray:
            return np.array([seconds, max(seconds, _CALLS_IN_A_CHUNK * self._shortest_call)])

        progress, pause, passes, took = self._timed(job, progress, self._budget)
        if took > allowed()[1]:
            progress, pause, _, self._shortest_call = self._timed(
                job, progress, np.ones(2, np.int32)
            )
        speedup = np.minimum(allowed() / took, 8)
        # Raise only a budget that was used up.
        factor = np.where(passes >= self._budget, speedup, np.minimum(speedup, 1))
        self._budget = np.clip(np.round(self._budget * factor), 1, 2**30).astype(np.int32)
        return progress, pause

    def _timed(
        self, job: Job, progress: Progress, budget: np.ndarray
    ) -> tuple[Progress, Pause, np.ndarray, float]:
        started = time.perf_counter()
        progress, *report = advance_in_jax(job, self._streams, progress, budget)
        pause, passes = jax.device_get(report)
        return progress, pause, passes, time.perf_counter() - started


class FusedEngine:
    """Advances a tile with the C++ kernel, which reads the clock and ends each chunk itself."""

    def __init__(self, job: Job, streams: Array) -> None:
        (device,), own_problems = streams.devices(), bool(job.env.batch_shape)
        self._kernel = _fused.kernel_for(job, device, own_problems=own_problems)
        self._streams = streams

    def compile(self, job: Job, progress: Progress) -> Progress:
        ended = dataclasses.replace(job, num_points=0 * job.num_points)  # So no step is taken.
        return advance_fused(ended, self._streams, progress, 0.0, self._kernel)[0]

    def advance(self, job: Job, progress: Progress, seconds: float) -> tuple[Progress, Pause]:
        progress, pause = advance_fused(job, self._streams, progress, float(seconds), self._kernel)
        return progress, jax.device_get(pause)
