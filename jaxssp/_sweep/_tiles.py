"""A tile of seeds, run in short compiled chunks with the host in between."""

import dataclasses
import functools
import math
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._arguments import is_typed_key
from jaxssp._core._releasing import release_if_crowded
from jaxssp._core._stored import Stored, by_path, restored
from jaxssp._core._tree import num_bytes, take
from jaxssp._rollout import _loop
from jaxssp._rollout._loop import Job, Progress, over_lanes
from jaxssp._rollout._own_code import without_probe
from jaxssp._rollout._probing import Probed
from jaxssp._rollout._result import CURVES, Result
from jaxssp._rollout._run import conclude
from jaxssp._sweep._engines import FusedEngine, JaxEngine
from jaxssp._sweep._lanes import Lanes
from jaxssp._sweep._prober import Prober
from jaxssp._sweep._stalls import StallWatch
from jaxssp.agents._older import upgraded

_CHUNK_SECONDS = 0.25
_POINTS_AT_A_TIME = 128  # No default record has more.
_LAYERS = ".layers.table"  # A tile has room for the longest horizon among its lanes' problems.
_ANY_LENGTH = ".curves", ".step_counts", _LAYERS
_COMPILING = threading.Lock()


def _padded(job: Job) -> Job:
    """Pad the recorded points, so that a different number of episodes compiles nothing new."""
    points: Any = np.pad(job.points, (0, -len(job.points) % _POINTS_AT_A_TIME))
    return dataclasses.replace(job, points=points)


@functools.partial(jax.jit, static_argnames="trajectory_steps")
def _begin(
    job: Job, seed: Array, indices: Array, real: Array, trajectory_steps: int
) -> tuple[Progress, Array]:
    """Return each lane's progress before its first step, and its random streams."""

    def one(job: Job, index: Array, real: Array) -> tuple[Progress, Array]:
        streams = _loop.streams_of(jax.random.fold_in(jax.random.key(seed), index))
        state = _loop.first_state(job.env, job.agent, streams)
        progress = _loop.begin(job, state, trajectory_steps)
        # A padding lane starts as finished, so that it keeps no loop going.
        return dataclasses.replace(progress, recorded=jnp.where(real, 0, job.num_points)), streams

    return over_lanes(one, job, indices, real)


@jax.jit
def _grow(job: Job, progress: Progress) -> Progress:
    def one(job: Job, progress: Progress) -> Progress:
        memory = job.learner.grow(progress.state.agent_state)
        state = dataclasses.replace(progress.state, agent_state=memory)
        return dataclasses.replace(progress, state=state)

    return _reopen(job, over_lanes(one, job, progress))


@jax.jit
def _reopen(job: Job, progress: Progress) -> Progress:
    state = over_lanes(lambda job, state: _loop.reopen(job.learner, state), job, progress.state)
    return dataclasses.replace(progress, state=state)


@functools.partial(jax.jit, static_argnames="keep_state")
def _conclude(job: Job, progress: Progress, probed: Probed | None, keep_state: bool) -> Result:
    result = over_lanes(conclude, job, progress, probed)
    return result if keep_state else dataclasses.replace(result, state=None)


def state_shapes(job: Job, trajectory_steps: int) -> Progress:
    """The shapes of one seed's progress, behind an axis of length 1. Nothing is allocated."""
    lane = np.zeros(1, np.uint32)
    job = without_probe(job)
    return _begin.eval_shape(_padded(job), np.uint32(0), lane, lane == 0, trajectory_steps)[0]


def can_grow(job: Job, shapes: Progress) -> bool:
    """Whether the agent's memory is one that `Tile` enlarges as it fills."""
    return num_bytes(_grow.eval_shape(_padded(without_probe(job)), shapes)) > num_bytes(shapes)


def join(parts: Sequence[Result]) -> Result:
    """Concatenate results along the seeds. A buffer that grew less than the others is padded."""

    def concatenate(*leaves: Any) -> Any:
        if is_typed_key(leaves[0]):
            words = concatenate(*map(jax.random.key_data, leaves))
            return jax.random.wrap_key_data(jnp.asarray(words), impl=jax.random.key_impl(leaves[0]))
        shape = np.max([leaf.shape for leaf in leaves], axis=0)[1:]
        whole = np.zeros((sum(map(len, leaves)), *shape), leaves[0].dtype)
        first = 0
        for leaf in leaves:
            whole[first : first + len(leaf), *map(slice, leaf.shape[1:])] = leaf
            first += len(leaf)
        return whole

    # Releases differ in their diagnostics, so only those that all parts have are kept.
    names = [k for k in parts[0].diagnostics if all(k in part.diagnostics for part in parts)]

    def bare(part: Result) -> Result:
        shared = {name: part.diagnostics[name] for name in names}
        return dataclasses.replace(part, episodes=None, settings=None, diagnostics=shared)  # type: ignore[arg-type]

    joined = jax.tree.map(concatenate, *map(bare, parts))
    return dataclasses.replace(joined, episodes=parts[0].episodes, settings=parts[0].settings)


def _progress_by_path(result: Result) -> dict[str, np.ndarray]:
    """Rebuild the arrays of a `Progress`, by path, from a result that has its state."""
    assert result.state is not None
    totals = [
        result.cost if x is None else x for x in (result.cost, result.regret, result.pseudo_regret)
    ]
    recorded = np.searchsorted(result.episodes, result.state.episodes, "right")
    arrays = {
        ".first_episode": np.zeros_like(result.steps),
        ".first_step": np.zeros_like(result.steps),
        ".recorded": recorded.astype(np.int32),
        ".curves": np.nan_to_num(np.stack(totals, axis=-1), posinf=np.inf),
        ".step_counts": result.step_counts,
    }
    arrays |= {f".state{path}": array for path, array in by_path(result.state).items()}

    def words(path: str) -> tuple[str, ...]:
        return tuple(re.findall(r"\w+", path))

    # A loaded trajectory holds its states as dictionaries, so their paths are the state's own.
    places = {words(path): path for path in by_path(result.state.env_state)}
    for path, array in by_path(result.trajectory).items():
        field, *rest = words(path)
        arrays[f".trajectory.{field}{places[tuple(rest)] if rest else ''}"] = array
    return jax.tree.map(np.asarray, arrays)


class Tile:
    """A batch of seeds that run together on one device, with their progress so far."""

    def __init__(
        self,
        lanes: Lanes,
        seed: int,
        device: Any,
        *,
        engine: str,
        warned: threading.Event,
        trajectory_steps: int = 0,
        max_state_bytes: float = math.inf,
    ) -> None:
        job, self._real, self._has_grown = lanes.job, lanes.real, False
        self._device, self._max_state_bytes = device, max_state_bytes
        self._num_points = len(job.points)
        self._watch = StallWatch(job, lanes.seeds, warned)
        job, *keys = jax.device_put((_padded(job), np.uint32(seed), lanes.seeds), device)
        self._job = without_probe(job)
        with _COMPILING:  # Threads that compile at once would each do all the work.
            release_if_crowded()
            progress, streams = _begin(self._job, *keys, self._real, trajectory_steps)
            self._engine = (FusedEngine if engine == "fused" else JaxEngine)(self._job, streams)
            self._progress = self._engine.compile(self._job, progress)
            self._prober = None
            if job.probe is not None:
                self._prober = Prober(job, streams, self._progress, self._num_points)

    def chunks(self) -> Iterator[int]:
        """Run to the end, yielding the episodes completed so far a few times a second.

        With a probe, all seeds stop at each recorded point and are probed there. Where the loop
        pauses changes no result, so the chunks can follow the clock.
        """
        first = self._num_points  # Without a probe, there is no point to stop at before the last.
        if self._prober is not None:
            first = int(np.min(self._progress.recorded)) + 1
        for points in range(first, self._num_points + 1):
            num_points = jax.device_put(np.int32(points), self._device)
            job, running = dataclasses.replace(self._job, num_points=num_points), True
            while running:
                self._progress, pause = self._engine.advance(job, self._progress, _CHUNK_SECONDS)
                running = bool(pause.full and self._grow()) or bool(pause.running)
                self._watch.check(np.asarray(pause.episodes), np.asarray(pause.steps))
                yield int(pause.episodes.sum(dtype=np.int64))
            if self._prober is not None:
                self._prober.catch_up(self._progress)

    def _grow(self) -> bool:
        """Enlarge the agent's buffers if they can grow and still fit. Returns whether they grew."""
        size = num_bytes(_grow.eval_shape(self._job, self._progress))
        if not num_bytes(self._progress) < size <= self._max_state_bytes:
            return False
        self._progress = _grow(self._job, self._progress)
        self._has_grown = True
        return True

    def restore(self, earlier: Result, lanes: np.ndarray) -> None:
        """Load the seeds of `earlier`, a result with its state, into `lanes`.

        `earlier` may be of a shorter run, whose points are the first of this one's. Raises
        ValueError if its arrays do not fit this tile's.
        """
        stored = upgraded(_progress_by_path(earlier), self._progress)

        def bytes_a_seed(arrays: dict[str, Any]) -> int:
            return sum(
                x.nbytes // len(x) for name, x in arrays.items() if not name.endswith(_ANY_LENGTH)
            )

        while bytes_a_seed(by_path(self._progress)) < bytes_a_seed(stored) and self._grow():
            pass
        arrays = {name: np.array(array) for name, array in by_path(self._progress).items()}
        if arrays.keys() != stored.keys():
            raise ValueError("its arrays are not those of this run")
        for name, array in arrays.items():
            theirs = stored[name]
            if name.endswith(_LAYERS) and not theirs[:, array.shape[1] :].any():
                theirs = theirs[:, : array.shape[1]]
            may_be_shorter = name.endswith(_ANY_LENGTH) or self._has_grown
            fits = np.less_equal if may_be_shorter else np.equal
            alike = (theirs.dtype, theirs.ndim) == (array.dtype, array.ndim)
            if not (alike and fits(theirs.shape[1:], array.shape[1:]).all()):
                raise ValueError("its arrays are not those of this run, or need more memory")
            place: Any = lanes, *map(slice, theirs.shape[1:])
            array[place] = theirs
        progress = jax.device_put(restored(Stored(arrays), self._progress), self._device)
        if self._prober is not None:
            self._prober.restore(earlier.probes, lanes, progress)
        self._progress = _reopen(self._job, progress)

    def result(self, keep_state: bool = False) -> Result:
        """Copy the result to the host, without padding. A running seed is given `STEP_LIMIT`."""
        probed = None
        if self._prober is not None:
            self._prober.catch_up(self._progress)  # So that a checkpoint lacks no probe value.
            probed = self._prober.probed
        with jax.debug_nans(False):  # NaN marks the points not reached, and the padding.
            result = _conclude(self._job, self._progress, probed, keep_state)
        result = jax.device_get(result)
        used = {
            name: curve[:, : self._num_points]
            for name in ("episodes", "step_counts", *CURVES)
            if (curve := getattr(result, name)) is not None
        }
        result = dataclasses.replace(result, **used)
        result = result if self._real.all() else take(result, self._real)
        return dataclasses.replace(result, episodes=result.episodes[0].copy())
