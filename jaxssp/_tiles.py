"""A tile of seeds, run in short compiled chunks with the host in between."""

import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp import _rollout
from jaxssp._result import Result
from jaxssp._rollout import Job, Progress
from jaxssp._run import conclude
from jaxssp._status import Status
from jaxssp._tree import in_default_float, num_bytes

_CHUNK_SECONDS = 0.25
_COMPILING = threading.Lock()


def _over_lanes(function: Callable[..., Any], job: Job, *lanes: Any, out_axes: Any = 0) -> Any:
    """Map `function(job, ...)` over the lanes. In a stacked job, each has its own problem."""
    own: Any = 0 if job.env.batch_shape else None
    shared: Any = None
    axes = Job(env=own, agent=own, reference=own, points=shared, max_steps=shared)
    return jax.vmap(function, (axes, *[0] * len(lanes)), out_axes)(in_default_float(job), *lanes)


def _keys(seed: Array, indices: Array) -> Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), indices)


@functools.partial(jax.jit, static_argnames="trajectory_steps")
def _begin(job: Job, seed: Array, indices: Array, real: Array, trajectory_steps: int) -> Progress:
    def one(job: Job, key: Array, real: Array) -> Progress:
        state = _rollout.first_state(job.env, job.agent, key)
        # Padding starts at its end, so that it keeps no loop going.
        recorded = jnp.where(real, 0, len(job.points)).astype(jnp.int32)
        return dataclasses.replace(_rollout.begin(job, state, trajectory_steps), recorded=recorded)

    return _over_lanes(one, job, _keys(seed, indices), real)


@functools.partial(jax.jit, donate_argnames="progress")
def _advance(
    job: Job, seed: Array, indices: Array, progress: Progress, budget: Array
) -> tuple[Progress, tuple[Array, ...]]:
    advance = functools.partial(_rollout.advance, budget=budget)
    progress, passes = _over_lanes(advance, job, _keys(seed, indices), progress, out_axes=(0, None))
    running = _rollout.is_running(job, progress).any()
    full = (_rollout.final_status(job, progress) == Status.BUFFER_FULL.value).any()
    return progress, (running, full, passes, progress.state.episodes)


@jax.jit
def _grow(job: Job, progress: Progress) -> Progress:
    def one(job: Job, progress: Progress) -> Progress:
        memory = job.agent.grow(progress.state.agent_state)
        state = dataclasses.replace(progress.state, agent_state=memory)
        return dataclasses.replace(progress, state=_rollout.reopen(job.agent, state))

    return _over_lanes(one, job, progress)


@functools.partial(jax.jit, static_argnames="keep_state")
def _conclude(job: Job, progress: Progress, keep_state: bool) -> Result:
    result = _over_lanes(conclude, job, progress)
    return result if keep_state else dataclasses.replace(result, state=None)


def state_shapes(job: Job, trajectory_steps: int) -> Progress:
    """The shapes of one seed's progress, behind an axis of length 1. Nothing is allocated."""
    lane = np.zeros(1, np.uint32)
    return _begin.eval_shape(job, np.uint32(0), lane, lane == 0, trajectory_steps)


def split(seeds: range, width: int) -> list[range]:
    """Cut seeds at the multiples of `width`: seed i always runs in lane i mod `width`."""
    firsts = range(seeds.start - seeds.start % width, seeds.stop, width)
    return [range(max(first, seeds.start), min(first + width, seeds.stop)) for first in firsts]


def lanes_of(seeds: range, width: int) -> range:
    """The whole tile that holds `seeds`."""
    first = seeds.start - seeds.start % width
    return range(first, first + width)


def join(parts: Sequence[Result]) -> Result:
    """Concatenate results along the seeds. A buffer that grew less than the others is padded."""

    def concatenate(*leaves: np.ndarray) -> np.ndarray:
        shape = np.max([leaf.shape for leaf in leaves], axis=0)[1:]
        whole = np.zeros((sum(map(len, leaves)), *shape), leaves[0].dtype)
        first = 0
        for leaf in leaves:
            whole[first : first + len(leaf), *map(slice, leaf.shape[1:])] = leaf
            first += len(leaf)
        return whole

    blank: dict[str, Any] = {"episodes": None, "settings": None}
    joined = jax.tree.map(concatenate, *(dataclasses.replace(part, **blank) for part in parts))
    return dataclasses.replace(joined, episodes=parts[0].episodes, settings=parts[0].settings)


class Tile:
    """Some seeds of one tile, padded to its width, on one device."""

    def __init__(
        self,
        job: Job,
        seed: int,
        seeds: range,
        width: int,
        device: Any,
        *,
        trajectory_steps: int = 0,
        max_state_bytes: float = math.inf,
    ) -> None:
        indices = np.array(lanes_of(seeds, width), np.uint32)
        self._real = (indices >= seeds.start) & (indices < seeds.stop)
        self._device, self._max_state_bytes = device, max_state_bytes
        self._inputs = jax.device_put((job, np.uint32(seed), indices), device)
        with _COMPILING:  # Threads that compile at once would each do all the work.
            progress = _begin(*self._inputs, self._real, trajectory_steps)
            self._progress, _ = _advance(*self._inputs, progress, np.zeros(2, np.int32))

    def chunks(self) -> Iterator[int]:
        """Run to the end, yielding the episodes completed so far a few times a second.

        Where the loop pauses changes no result, so the chunks can follow the clock.
        """
        budget, running = np.array([1, 256], np.int32), True
        while running:
            started = time.perf_counter()
            self._progress, report = _advance(*self._inputs, self._progress, budget)
            running, full, passes, episodes = jax.device_get(report)
            speedup = min(_CHUNK_SECONDS / (time.perf_counter() - started), 8)
            # Only a limit that was reached is known to be too low.
            factor = np.where(passes >= budget, speedup, min(speedup, 1))
            budget = np.clip(np.round(budget * factor), 1, 2**30).astype(np.int32)
            if full and self._grow():
                running = True
            yield int(episodes.sum(dtype=np.int64))

    def _grow(self) -> bool:
        """Give the agent more room, if it can use some and the memory allows."""
        size = num_bytes(_grow.eval_shape(self._inputs[0], self._progress))
        if not num_bytes(self._progress) < size <= self._max_state_bytes:
            return False
        self._progress = _grow(self._inputs[0], self._progress)
        return True

    def snapshot(self) -> dict[str, np.ndarray]:
        """The whole state, by name."""
        leaves = jax.tree.leaves_with_path(self._progress)
        return {jax.tree_util.keystr(path): np.array(leaf) for path, leaf in leaves}

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        """Go on from a snapshot. Raises ValueError if it is of another program."""

        def layout(arrays: dict[str, np.ndarray]) -> list[Any]:
            return [(name, array.shape, array.dtype) for name, array in arrays.items()]

        while num_bytes(self._progress) < num_bytes(snapshot) and self._grow():
            pass
        if layout(self.snapshot()) != layout(snapshot):
            raise ValueError("its arrays are not those of this run")
        progress = jax.tree.unflatten(jax.tree.structure(self._progress), snapshot.values())
        self._progress = jax.tree.map(jnp.copy, jax.device_put(progress, self._device))

    def result(self, keep_state: bool = False) -> Result:
        """The result of the real seeds, on the host."""
        result = _conclude(self._inputs[0], self._progress, keep_state)
        result = jax.tree.map(lambda leaf: np.asarray(leaf)[self._real], result)
        return dataclasses.replace(result, episodes=result.episodes[0])
