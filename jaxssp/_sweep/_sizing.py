"""How many seeds run together, and whether they fit."""

import contextlib
import dataclasses
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxssp import _fused
from jaxssp._core._arguments import integer
from jaxssp._core._tracing import shapes_of
from jaxssp._core._tree import num_bytes
from jaxssp._rollout._loop import Job
from jaxssp._sweep._choosing import choose
from jaxssp._sweep._lanes import Lanes
from jaxssp._sweep._prober import probe_bytes
from jaxssp._sweep._tiles import Tile, can_grow, state_shapes

_CPU_CACHE_NUMBERS = 2**19
_GPU_LANES = 2**16  # Some 500 seeds for each multiprocessor of a large card.
_BUSY_GPU_LANES = 2**14  # With fewer, a large card has multiprocessors to spare.
_WARP = 32
_UNREPORTED_MEMORY = 4e9  # Assumed of a device that does not say how much it has.
_GROWTH = 16  # A default tile leaves room for a buffer to grow this many times over.
_FUSED_CPU_LANES = 16  # The widest vector. A narrower tile would leave lanes idle.
_STATE_COPIES = 4  # The state, a new plan, the choice between the two, and the copy returned.
_WORKSPACE_COPIES = 3


@dataclasses.dataclass(frozen=True)
class Sizing:
    """The engine, tile width, threads and memory that a sweep uses on each device."""

    engine: str  # "fused" or "jax"
    width: int  # Seeds in a tile.
    workers: int  # Tiles in flight at once.
    tile_bytes: int  # An estimate of one tile's peak.
    result_bytes: int  # Of all seeds, on the host.
    max_state_bytes: float  # How far a tile's state may grow.
    trajectory_steps: int
    warned: threading.Event = dataclasses.field(default_factory=threading.Event, compare=False)

    @property
    def total_bytes(self) -> int:
        return self.workers * self.tile_bytes + self.result_bytes

    def tile(self, lanes: Lanes, seed: int, device: Any) -> Tile:
        """Start a tile of this width."""
        return Tile(
            lanes,
            seed,
            device,
            engine=self.engine,
            warned=self.warned,
            trajectory_steps=self.trajectory_steps,
            max_state_bytes=self.max_state_bytes,
        )

    def settings(self, seed: int, device: Any) -> dict[str, Any]:
        """The settings that tell how a result was computed."""
        kind = device.device_kind
        return {"seed": seed, "tile_width": self.width, "device": kind, "engine": self.engine}


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_memory() -> float:
    """Bytes of physical memory, or what a job or container may use of it."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return min(
        [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits(Path("/"))]
    )


def _cgroup_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control group and its parents, in both layouts."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (own := Path(group.lstrip("/"))), *own.parents:
                with contextlib.suppress(OSError, ValueError):  # "max" is no limit.
                    yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


def device_memory(device: Any) -> float:
    """Bytes that JAX may allocate on a device."""
    if device.platform == "cpu":
        return host_memory()
    return (device.memory_stats() or {}).get("bytes_limit") or _UNREPORTED_MEMORY


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.3g} GB" if size < 1e12 else f"{size / 1e9:,.0f} GB"


def size(
    job: Job,
    trajectory_steps: int,
    num_seeds: int,
    devices: list[Any],
    *,
    engine: str,
    tile_width: int | None = None,
    max_memory: float | None = None,
    keep_state: bool = False,
    own_problems: bool = False,
    may_gain_seeds: bool = False,
    num_lanes: int | None = None,
    processes: int = 1,
) -> Sizing:
    """Choose the engine, the tile width and the number of threads, or refuse work that cannot fit.

    The default width spreads `num_lanes` (by default `num_seeds`) over the devices of all
    processes. Where `width_changes_bits`, the width must not depend on the cores or devices. With
    `may_gain_seeds` it then ignores the number of lanes too, so that seeds can be added later.
    """
    shapes = state_shapes(job, trajectory_steps)
    kept = num_bytes((shapes.trajectory, shapes.state if keep_state else None))
    probes = probe_bytes(job, shapes)
    kept += len(job.points) * (3 * shapes.curves.dtype.itemsize + 4) + probes
    result_bytes = 2 * num_seeds * (kept + 64)  # Joining the tiles copies them once.

    on_cpu = devices[0].platform == "cpu"
    limit = 0.8 * device_memory(devices[0]) if max_memory is None else max_memory
    host_limit = limit if on_cpu else 0.8 * host_memory()
    if result_bytes > host_limit:
        raise MemoryError(
            f"the results of {num_seeds:,} seeds need about {gigabytes(result_bytes)}, and the "
            f"limit is {gigabytes(host_limit)}: record fewer points or steps, or run fewer seeds"
        )
    room = (limit - result_bytes) / len(devices) if on_cpu else limit
    threads = -(-cores() // len(devices)) if on_cpu else 1

    problem_bytes = num_bytes(shapes_of(job.env)) if own_problems else 0
    state_bytes = _STATE_COPIES * (num_bytes(shapes) + probes + problem_bytes)
    # The kernel works on a whole vector of seeds, however few of them are real.
    vector_bytes = _FUSED_CPU_LANES * num_bytes(shapes.state) if _fused.takes_whole_runs(job) else 0
    least_width = 1 if tile_width is None else integer("tile_width", tile_width)
    if engine == "auto" and vector_bytes and least_width * state_bytes + vector_bytes > room:
        engine = "jax"
    engine = choose(engine, job, devices[0], own_problems=own_problems)
    workspace = (
        _WORKSPACE_COPIES * job.learner.work_size(job.env.space) * shapes.curves.dtype.itemsize
    )
    seed_bytes, fixed_bytes = state_bytes + workspace, 0
    if engine == "fused":
        seed_bytes, fixed_bytes = state_bytes, vector_bytes

    width = least_width
    if tile_width is None:
        fitting = (room - fixed_bytes) / seed_bytes / (_GROWTH if can_grow(job, shapes) else 1)
        widest = _power_of_two_up_to(min(_widest(job, engine, on_cpu), fitting))
        lanes, places = num_lanes or num_seeds, threads * len(devices) * processes
        if width_changes_bits(engine, job, devices[0]):
            width = widest if may_gain_seeds else min(widest, _power_of_two_up_to(2 * lanes - 1))
        elif on_cpu:
            share = min(lanes, max(-(-lanes // places), _FUSED_CPU_LANES if vector_bytes else 1))
            width = min(widest, _power_of_two_up_to(2 * share - 1))
        else:
            width = _even_share(lanes, places, widest)
    tile_bytes = width * seed_bytes + fixed_bytes
    if tile_bytes > room:
        remedy = "lower tile_width" if width > 1 else "use a shorter horizon or a smaller problem"
        raise MemoryError(
            f"a tile of {width:,} seeds needs about {gigabytes(tile_bytes)}, and "
            f"{gigabytes(room)} is left for it: {remedy}, or raise max_memory"
        )
    workers = int(min(threads, room / tile_bytes))
    growth = room / workers / _STATE_COPIES
    return Sizing(engine, width, workers, tile_bytes, result_bytes, growth, trajectory_steps)


def ignores_width(engine: str, job: Job) -> bool:
    """Whether a seed has the same bits at any tile width, as it does unless XLA rounds."""
    return engine == "fused" and _fused.only_looks_up(job)


def width_changes_bits(engine: str, job: Job, device: Any) -> bool:
    """Whether a tile width must be kept for exact results. XLA on a GPU promises none anyway."""
    return device.platform == "cpu" and not ignores_width(engine, job)


def enough_lanes(device: Any, width: int | None) -> int:
    """The number of lanes below which a tile leaves much of its device idle."""
    return width or (_FUSED_CPU_LANES if device.platform == "cpu" else _BUSY_GPU_LANES)


def _even_share(lanes: int, cards: int, widest: int) -> int:
    """The width at which all cards get equally many tiles."""
    rounds = -(-lanes // (cards * widest))
    share = max(-(-lanes // (cards * rounds)), min(lanes, _WARP))
    step = max(_power_of_two_up_to(share) // 16, 1)  # So nearby numbers of seeds share a program.
    return min(share + -share % step, widest)


def _widest(job: Job, engine: str, on_cpu: bool) -> float:
    """The width past which a tile gains nothing."""
    if not on_cpu:
        return _GPU_LANES
    cached = _CPU_CACHE_NUMBERS / job.learner.work_size(job.env.space)
    if engine == "jax":
        return min(job.learner.cpu_lanes(job.env.space), cached)
    least = _FUSED_CPU_LANES if _fused.takes_whole_runs(job) else 1
    return min(_fused.cpu_lanes(job), max(cached, least))


def _power_of_two_up_to(limit: float) -> int:
    return 1 << (int(max(limit, 1)).bit_length() - 1)
