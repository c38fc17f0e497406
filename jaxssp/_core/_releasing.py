"""Releasing JAX's compiled programs and traces before they exhaust the process.

JAX keeps each for good. On a CPU a program maps some hundreds of regions of memory, and XLA crashes
when a process passes Linux's limit on those. The programs that are still in use compile again.
"""

import collections
import functools
import gc
import time
from pathlib import Path

import jax

_MAPS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_MOST_REPEATS = 500  # A trace holds a few hundred kilobytes.

_repeats = collections.Counter[str]()


def release_if_crowded() -> None:
    """Clear JAX's caches if they hold half of the mappings that a process may have."""
    if _is_crowded(int(time.monotonic())):
        _release()


def release_if_repeated(digest: str) -> None:
    """Count a fresh trace, and clear JAX's caches once a loop has made the same one many times."""
    _repeats[digest] += 1
    if _repeats[digest] > _MOST_REPEATS:
        _release()


@functools.lru_cache(maxsize=1)
def _is_crowded(second: int) -> bool:
    """Whether the process has used half of its memory mappings.

    Counting them takes milliseconds, so the answer is cached for each `second`.
    """
    return _LIMIT.exists() and _MAPS.read_bytes().count(b"\n") > int(_LIMIT.read_text()) // 2


def _release() -> None:
    jax.clear_caches()
    gc.collect()
    _repeats.clear()
    _is_crowded.cache_clear()
