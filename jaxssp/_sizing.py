"""How many seeds run together, and whether they fit."""

import dataclasses
import math
import os
from typing import Any

from jaxssp._arguments import integer
from jaxssp._rollout import Job
from jaxssp._tiles import state_shapes
from jaxssp._tree import num_bytes

_CPU_CACHE_NUMBERS = 2**19
_ACCELERATOR_LANES = 4096
_STATE_COPIES = 4  # The state, a new plan, the choice between the two, and the copy returned.
_WORKSPACE_COPIES = 3


@dataclasses.dataclass(frozen=True)
class Sizing:
    """A sweep's use of one device."""

    width: int  # Seeds in a tile.
    workers: int  # Tiles in flight at once.
    tile_bytes: int  # An estimate of one tile's peak.
    result_bytes: int  # Of all seeds, on the host.
    max_state_bytes: float  # How far a tile's state may grow.

    @property
    def total_bytes(self) -> int:
        return self.workers * self.tile_bytes + self.result_bytes


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_memory() -> float:
    """Bytes of physical memory."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.3g} GB" if size < 1e12 else f"{size / 1e9:,.0f} GB"


def size(
    job: Job,
    trajectory_steps: int,
    num_seeds: int,
    devices: list[Any],
    *,
    tile_width: int | None = None,
    max_memory: float | None = None,
    keep_state: bool = False,
    own_problems: bool = False,
) -> Sizing:
    """Choose the tile width and the number of threads, or refuse work that cannot fit.

    The default width ignores the number of seeds and of cores, so that they change no result.
    """
    shapes = state_shapes(job, trajectory_steps)
    workspace = job.env.space._planning_size * shapes.curves.dtype.itemsize
    seed_bytes = _STATE_COPIES * num_bytes(shapes) + _WORKSPACE_COPIES * workspace
    if own_problems:
        seed_bytes += _STATE_COPIES * num_bytes(job.env)
    kept = (shapes.curves, shapes.trajectory, shapes.state if keep_state else None)
    result_bytes = 2 * num_seeds * (num_bytes(kept) + 64)  # Joining the tiles copies them once.

    on_cpu = devices[0].platform == "cpu"
    limit = host_memory() if on_cpu else devices[0].memory_stats()["bytes_limit"]
    limit = 0.8 * limit if max_memory is None else max_memory
    host_limit = limit if on_cpu else 0.8 * host_memory()
    if result_bytes > host_limit:
        raise MemoryError(
            f"the results of {num_seeds:,} seeds need about {gigabytes(result_bytes)}, and the "
            f"limit is {gigabytes(host_limit)}: record fewer points or steps, or run fewer seeds"
        )
    room = (limit - result_bytes) / len(devices) if on_cpu else limit

    if tile_width is None:
        cached = min(_CPU_CACHE_NUMBERS / job.env.space._planning_size, job.agent.max_cpu_lanes)
        lanes = min(cached if on_cpu else _ACCELERATOR_LANES, room / seed_bytes)
        tile_width = 1 << max(int(lanes).bit_length() - 1, 0)
    width = integer("tile_width", tile_width)
    if width * seed_bytes > room:
        remedy = "lower tile_width" if width > 1 else "use a shorter horizon or a smaller problem"
        raise MemoryError(
            f"a tile of {width:,} seeds needs about {gigabytes(width * seed_bytes)}, and "
            f"{gigabytes(room)} is left for it: {remedy}, or raise max_memory"
        )
    threads = -(-cores() // len(devices)) if on_cpu else 1
    workers = int(min(threads, room / (width * seed_bytes)))
    return Sizing(width, workers, width * seed_bytes, result_bytes, room / workers / _STATE_COPIES)
