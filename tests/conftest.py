import functools
import gc
import os
from pathlib import Path

import jax
import pytest

from jaxssp import envs
from jaxssp._core import _cache
from jaxssp._fused import _binding
from jaxssp._sweep import _choosing, _tiles, _trial

os.environ["JAXSSP_CACHE"] = str(Path(__file__).parents[1] / ".jaxssp_cache")
_cache.keep_xla_programs()  # Most of a test's time is compiling, so the workers share the programs.


@pytest.fixture(autouse=True, scope="module")
def _free_programs():
    """Each compiled program maps hundreds of regions of memory. Linux allows a process 65,530 by
    default, and XLA crashes past that. So programs are dropped once there are many."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and len(maps.read_bytes().splitlines()) > 20_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def env():
    """Most tests share this shape, and so share their compiled programs."""
    return envs.detour(0)


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """No kernel is loaded, judged or cached yet, and nothing is said."""
    monkeypatch.setattr(_binding, "_registered", functools.cache(_binding._registered.__wrapped__))
    monkeypatch.setattr(_choosing, "_SAID", set())
    monkeypatch.setattr(_trial, "_KNOWN", {})
    monkeypatch.setenv("JAXSSP_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def computed(monkeypatch):
    """The seeds of each tile that is started."""
    seen, start = [], _tiles.Tile.__init__

    def noting(tile, lanes, *arguments, **options):
        seen.extend(lanes.seeds[lanes.real].tolist())
        start(tile, lanes, *arguments, **options)

    monkeypatch.setattr(_tiles.Tile, "__init__", noting)
    return seen


@pytest.fixture
def played(monkeypatch):
    """The episodes that each tile had behind it when it began."""
    seen, chunks = [], _tiles.Tile.chunks

    def noting(tile):
        seen.append(tile._progress.state.episodes.tolist())
        return chunks(tile)

    monkeypatch.setattr(_tiles.Tile, "chunks", noting)
    return seen


@pytest.fixture
def compilations():
    """A list that grows with each program that JAX compiles, or finds on disk."""
    seen = []

    def note(event, seconds, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)
