"""A tile's probe, which runs between the chunks of either engine."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxssp._core._tree import num_bytes
from jaxssp._rollout import _probing
from jaxssp._rollout._loop import Job, Progress, Stream, over_lanes
from jaxssp._rollout._probe_files import in_classes_of
from jaxssp._rollout._probing import Probed


@functools.partial(jax.jit, static_argnames="points")
def _begin(job: Job, progress: Progress, streams: Array, points: int) -> Probed:
    return over_lanes(functools.partial(_probing.begin, points=points), job, progress, streams)


@functools.partial(jax.jit, donate_argnames="probed")
def _probe(job: Job, streams: Array, progress: Progress, probed: Probed) -> Probed:
    return over_lanes(_probing.probe, job, streams, progress, probed)


def probe_bytes(job: Job, shapes: Progress) -> int:
    """The bytes of one seed's probe values, from the `shapes` of its progress alone."""
    if job.probe is None:
        return 0
    streams = jax.ShapeDtypeStruct((1, len(Stream), 2), np.uint32)
    return num_bytes(_begin.eval_shape(job, shapes, streams, len(job.points)))


class Prober:
    """Holds a tile's probe values, and fills them in as the seeds reach recorded points."""

    def __init__(self, job: Job, streams: Array, progress: Progress, points: int) -> None:
        self._job, self._streams = job, streams
        self.probed = _begin(job, progress, streams, points)
        self.catch_up(progress)  # To compile now, while the tile holds the compiling lock.

    def catch_up(self, progress: Progress) -> None:
        """Probe each seed that has reached a new recorded point."""
        self.probed = _probe(self._job, self._streams, progress, self.probed)

    def restore(self, earlier: Any, lanes: np.ndarray, progress: Progress) -> None:
        """Copy the probe values `earlier` into `lanes`, once `progress` has been restored."""

        def with_earlier(table: Array, theirs: np.ndarray) -> np.ndarray:
            if (theirs.dtype, theirs.shape[2:]) != (table.dtype, table.shape[2:]):
                raise ValueError("its probes are not those of this run")
            values = np.array(table)
            values[lanes, : theirs.shape[1]] = theirs
            return values

        own = self.probed.values
        values = jax.tree.map(with_earlier, own, in_classes_of(own, earlier))
        restored = Probed(values, np.array(progress.recorded))  # type: ignore[arg-type]
        self.probed = jax.device_put(restored, self._streams.sharding)
