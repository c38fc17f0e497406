"""A short comparison of a kernel with JAX, which must pass before the kernel is used on a GPU.

The problem is a random one of the kernel's shape. A user's own may have ties, which the engines may
round in two ways and both be right.
"""

import contextlib
import dataclasses
import hashlib
import json
import threading
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxssp import agents
from jaxssp._core import _cache
from jaxssp._core._archive import replacing
from jaxssp._core._stored import by_path
from jaxssp._fused import BuildError, Kernel
from jaxssp._rollout._result import Result
from jaxssp._rollout._run import make_job
from jaxssp._sweep._lanes import Lanes
from jaxssp._sweep._tiles import Tile

SEEDS, EPISODES = 40, 12  # More than one warp, and the last is partly padding.
_MAX_STEPS = 200
_LEAST_AGREEING = 30  # Rounding breaks a near-tie differently in a few seeds.
_TOLERANCE = 1e-3

Words = tuple[tuple[str, str], ...]
"""The options of an agent that choose a path through the kernel."""


@dataclasses.dataclass(frozen=True)
class Verdict:
    passed: bool
    finding: str


_KNOWN: dict[tuple[Kernel, Words, Any], Verdict] = {}


def is_needed(device: Any) -> bool:
    """Whether to run the trial. The test suite runs the CPU kernel, but only simulates a GPU."""
    return device.platform != "cpu"


def require_pass(kernel: Kernel, agent: agents.Agent, device: Any) -> None:
    """Raise BuildError unless the kernel launches now, and has once agreed with JAX here."""
    words = _words(kernel, agent)
    if (key := (kernel, words, device)) not in _KNOWN:
        _KNOWN[key] = _recalled(kernel, words, device) or judge(kernel, agent, device)
    if not _KNOWN[key].passed:
        raise BuildError(f"the fused engine failed on {device.device_kind}: {_KNOWN[key].finding}")


def judge(kernel: Kernel, agent: agents.Agent, device: Any) -> Verdict:
    """Run the trial now, and remember the verdict."""
    words = _words(kernel, agent)
    verdict = _KNOWN[kernel, words, device] = _run(kernel, words, device)
    if "out of memory" not in verdict.finding:  # Memory may be free next time.
        with contextlib.suppress(OSError), replacing(_path(kernel, words, device)) as file:
            file.write(json.dumps(dataclasses.asdict(verdict)).encode())
    return verdict


def _words(kernel: Kernel, agent: agents.Agent) -> Words:
    return tuple((name, agent.settings()[name]) for name in kernel.entry.words)


def _recalled(kernel: Kernel, words: Words, device: Any) -> Verdict | None:
    """Read an earlier process's verdict, or None. If the kernel passed, check that it launches."""
    path = _path(kernel, words, device)
    try:
        verdict = Verdict(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    if verdict.passed:
        return _run(kernel, words, device, launch_only=True)
    return Verdict(False, f"{verdict.finding}. To try it again, delete {path}")


def _path(kernel: Kernel, words: Words, device: Any) -> Path:
    """The verdict's file. Its name covers card and driver, as a cluster's nodes share the cache."""
    facts = kernel.name, words, device.device_kind, device.client.platform_version, driver()
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
    return _cache.folder() / "verdicts" / f"{digest}.json"


def driver() -> str | None:
    """The version line of NVIDIA's driver on Linux, or None."""
    with contextlib.suppress(OSError):
        return Path("/proc/driver/nvidia/version").read_text().partition("\n")[0]
    return None


def _run(kernel: Kernel, words: Words, device: Any, *, launch_only: bool = False) -> Verdict:
    lanes = _lanes(kernel, words)
    try:
        fused = _played(lanes, device, "fused")
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # A failed kernel raises either.
        return Verdict(False, f"its launch failed ({str(error).splitlines()[0]})")
    if launch_only:
        return Verdict(True, "it launches")
    agreeing = _agree(fused, _played(lanes, device, "jax")).sum()
    return Verdict(bool(agreeing >= _LEAST_AGREEING), f"{agreeing} of {SEEDS} seeds agree with JAX")


def _lanes(kernel: Kernel, words: Words) -> Lanes:
    env, options = kernel.entry.example(dict(kernel.variant.sizes), SEEDS)
    agent = agents.make(kernel.entry.name, env, EPISODES, **dict(words) | options)
    job, _ = make_job(env, agent, EPISODES, _MAX_STEPS, 1, None)
    return Lanes.in_place(job, range(SEEDS), SEEDS)


def _played(lanes: Lanes, device: Any, engine: str) -> Result:
    tile = Tile(lanes, 0, device, engine=engine, warned=threading.Event())
    for _ in tile.chunks():
        pass
    return tile.result(keep_state=True)


def _agree(found: Result, expected: Result) -> np.ndarray:
    """[seeds] Whether each seed's final state is the same in both results, within tolerance."""
    agree, theirs = np.ones(SEEDS, bool), _comparable(expected)
    for path, own in _comparable(found).items():
        other = theirs[path]
        scale = np.abs(other).max(axis=1, keepdims=True, where=np.isfinite(other), initial=1)
        agree &= np.isclose(own, other, 0, _TOLERANCE * scale).all(axis=1)
    return agree


def _comparable(result: Result) -> dict[str, np.ndarray]:
    """The arrays of the final state by path, each flattened to [seeds, ·].

    Of a plan's layers, only the one at `depth` is kept, since one engine may stop adding layers
    sooner than the other.
    """
    arrays = by_path(result.state)
    for path in [path for path in arrays if path.endswith(".layers.depth")]:
        table = path.replace(".depth", ".table")
        arrays[table] = arrays[table][np.arange(SEEDS), arrays.pop(path) - 1]
    return {path: np.reshape(x, (SEEDS, -1)).astype(float) for path, x in arrays.items()}
