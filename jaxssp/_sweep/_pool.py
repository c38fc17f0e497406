"""Host threads that keep every device busy, and the progress bar that follows them."""

import collections
import contextlib
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax
from threadpoolctl import threadpool_limits

from jaxssp._core import _progress
from jaxssp._core._tree import is_wide

Task = Callable[[Any], Generator[int, None, None]]
"""Given a device, a task works in short steps and yields the episodes that it has done so far."""


def execute(
    tasks: Sequence[Task], devices: Sequence[Any], workers: int, episodes: int, *, progress: bool
) -> None:
    """Run all tasks, on `workers` threads a device.

    After an error or Ctrl-C, each running task is closed at its next yield.
    """
    slots = [device for _ in range(workers) for device in devices]
    waiting = collections.deque([*tasks, *[None] * len(slots)])  # Each None ends one thread.
    stop = threading.Event()
    # A caller's `with jax.enable_x64()` covers its own thread only.
    x64 = is_wide()
    bar = _progress.bar(episodes, unit=" episodes", unit_scale=True, delay=1, disable=not progress)

    def work(device: Any) -> None:
        with jax.enable_x64(x64):
            while not stop.is_set() and (task := waiting.popleft()) is not None:
                counted = 0
                with contextlib.closing(task(device)) as steps:
                    for done in steps:
                        with bar.get_lock():
                            bar.update(done - counted)
                        counted = done
                        if stop.is_set():
                            break

    # BLAS's own threads would take the cores from the tiles, and round by how many there are.
    with bar, threadpool_limits(1, "blas"), ThreadPoolExecutor(len(slots)) as pool:
        try:
            futures = [pool.submit(work, device) for device in slots]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stop.set()
