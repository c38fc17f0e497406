"""Which jobs the kernel serves, and the kernel for a job."""

import functools
import threading
from typing import Any

from jaxssp._core._tree import is_wide
from jaxssp._fused import _build
from jaxssp._fused._build import BuildError, Variant
from jaxssp._fused._kernel import Kernel, KernelAgent
from jaxssp._fused._runs import LeastSquaresRuns, LsviUcbRuns, WholeRuns
from jaxssp._fused._stepped_agents import HorizonFreeSteps, ReplaySteps, TableSteps
from jaxssp._rollout._loop import Job
from jaxssp.envs._goals._finite import GoalReference

AGENTS: list[KernelAgent] = [
    LsviUcbRuns(),
    ReplaySteps(),
    TableSteps(),
    LeastSquaresRuns(),
    HorizonFreeSteps(),
]
"""A job goes to the first that serves it."""

_BUILDING = threading.Lock()


def entry_for(job: Job) -> KernelAgent | None:
    return next((entry for entry in AGENTS if entry.serves(job.learner, job.env.space)), None)


def obstacle(job: Job, device: Any) -> str | None:
    """Why the kernel cannot run `job`, or None if it can."""
    entry, name = entry_for(job), job.agent.settings()["name"]
    if job.learner is not job.agent or isinstance(job.reference, GoalReference):
        return "it neither shares steps among goals, nor knows an optimum for each"
    if entry is None:
        known = ", ".join(sorted({entry.name for entry in AGENTS}))
        return f"it runs {known} and their variants, not {name}"
    if option := entry.unknown_option(job.agent):
        return f"it does not know the option {option} of {name}"
    if device.platform != "cpu" and "cuda" not in device.client.platform_version.lower():
        return f"it runs on CPUs and NVIDIA GPUs, not on {device.device_kind}"
    return entry.obstacle(job, device.platform)


def is_faster(job: Job, device: Any) -> bool:
    """Whether the kernel is the better engine for a job that it can run."""
    entry = entry_for(job)
    return entry is not None and entry.is_faster(job, device.platform)


def takes_whole_runs(job: Job) -> bool:
    """Whether the kernel would take whole runs of `job`, for a vector of seeds at once."""
    return isinstance(entry_for(job), WholeRuns)


def cpu_lanes(job: Job) -> int:
    """The most seeds that the kernel runs together on a CPU core."""
    entry = entry_for(job)
    assert entry is not None
    return entry.cpu_lanes(job)


def kernel_for(job: Job, device: Any, *, own_problems: bool) -> Kernel:
    """The kernel for a job without an `obstacle`. Raises BuildError if it cannot be compiled."""
    entry = entry_for(job)
    assert entry is not None
    gpu = None if device.platform == "cpu" else f"sm_{device.compute_capability.replace('.', '')}"
    sizes = tuple(entry.sizes(job, own_problems).items())
    with _BUILDING:
        found = _registered(Variant(entry.source, entry.header, sizes, is_wide(), gpu), entry)
    if isinstance(found, BuildError):
        raise found
    return found


@functools.cache
def _registered(variant: Variant, entry: KernelAgent) -> Kernel | BuildError:
    """Build `variant` and register it with XLA. An error is returned, so that it is cached too."""
    try:
        name, library = _build.load(variant)
    except BuildError as error:
        return error
    return Kernel.registered(name, variant, entry, library)
