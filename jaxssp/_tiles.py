"""A tile of seeds, run in short compiled chunks with the host in between."""

import dataclasses
import functools
import math
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp import _rollout
from jaxssp._result import Result
from jaxssp._rollout import Job, Progress, RunState
from jaxssp._run import conclude
from jaxssp._status import Status
from jaxssp._tree import in_default_float, num_bytes

_CHUNK_SECONDS = 0.25
_COMPILING = threading.Lock()


def _keys(seed: Array, indices: Array) -> Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), indices)


@functools.partial(jax.jit, static_argnames="trajectory_steps")
def _begin(job: Job, seed: Array, indices: Array, real: Array, trajectory_steps: int) -> Progress:
    job = in_default_float(job)

    def one(key: Array, real: Array) -> Progress:
        state = _rollout.first_state(job.env, job.agent, key)
        progress = _rollout.begin(job, state, trajectory_steps)
        # Padding starts at its end, so that it keeps no loop going.
        return dataclasses.replace(
            progress, recorded=jnp.where(real, 0, len(job.points)).astype(jnp.int32)
        )

    return jax.vmap(one)(_keys(seed, indices), real)


@functools.partial(jax.jit, donate_argnames="progress")
def _advance(
    job: Job, seed: Array, indices: Array, progress: Progress, budget: Array
) -> tuple[Progress, tuple[Array, ...]]:
    job = in_default_float(job)
    advance = jax.vmap(lambda k, p: _rollout.advance(job, k, p, budget), out_axes=(0, None))
    progress, passes = advance(_keys(seed, indices), progress)
    running = _rollout.is_running(job, progress).any()
    full = (_rollout.final_status(job, progress) == Status.BUFFER_FULL.value).any()
    return progress, (running, full, passes, progress.state.episodes)


@jax.jit
def _grow(job: Job, progress: Progress) -> Progress:
    def one(state: RunState) -> RunState:
        grown = dataclasses.replace(state, agent_state=job.agent.grow(state.agent_state))
        return _rollout.reopen(in_default_float(job.agent), grown)

    return dataclasses.replace(progress, state=jax.vmap(one)(progress.state))


@jax.jit
def _conclude(job: Job, progress: Progress) -> Result:
    return jax.vmap(conclude, (None, 0))(in_default_float(job), progress)


def state_shapes(job: Job, trajectory_steps: int) -> Progress:
    """The shapes of one seed's progress, behind an axis of length 1. Nothing is allocated."""
    lane = np.zeros(1, np.uint32)
    return _begin.eval_shape(job, np.uint32(0), lane, lane == 0, trajectory_steps)


@dataclasses.dataclass
class Tile:
    """The seeds `first` to `first + count − 1`, padded to `width` lanes, on one device."""

    job: Job
    seed: int
    first: int
    count: int
    width: int
    trajectory_steps: int
    device: Any
    max_state_bytes: float = math.inf

    def __post_init__(self) -> None:
        lanes = np.arange(self.width, dtype=np.uint32)
        self._inputs = jax.device_put(
            (self.job, np.uint32(self.seed), self.first + lanes), self.device
        )
        with _COMPILING:  # Threads that compile at once would each do all the work.
            self.progress = _begin(*self._inputs, lanes < self.count, self.trajectory_steps)
            self.progress, _ = _advance(*self._inputs, self.progress, np.zeros(2, np.int32))

    def chunks(self) -> Iterator[int]:
        """Run to the end, yielding the episodes completed so far a few times a second.

        Where the loop pauses changes no result, so the chunks can follow the clock.
        """
        budget, running = np.array([1, 256]), True
        while running:
            started = time.perf_counter()
            self.progress, report = _advance(*self._inputs, self.progress, budget.astype(np.int32))
            running, full, passes, episodes = jax.device_get(report)
            speedup = _CHUNK_SECONDS / (time.perf_counter() - started)
            if speedup > 1:  # Only a limit that was reached is known to be too low.
                budget = np.where(passes >= budget, np.ceil(budget * min(speedup, 8)), budget)
            else:
                budget = np.maximum(budget * speedup, 1).astype(int)
            budget = np.minimum(budget, 2**30)
            if full and self._grow():
                running = True
            yield int(episodes.sum(dtype=np.int64))

    def _grow(self) -> bool:
        """Give the agent more room, if it can use some and the memory allows."""
        size = num_bytes(_grow.eval_shape(self._inputs[0], self.progress))
        if not num_bytes(self.progress) < size <= self.max_state_bytes:
            return False
        self.progress = _grow(self._inputs[0], self.progress)
        return True

    def result(self, keep_state: bool) -> Result:
        """The result of the real seeds, on the host."""
        result = _conclude(self._inputs[0], self.progress)
        if not keep_state:
            result = dataclasses.replace(result, state=None)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: self.count], result)
