"""Which engine runs a job."""

import warnings
from typing import Any

from jaxssp import _fused
from jaxssp._core._arguments import choice
from jaxssp._rollout._loop import Job
from jaxssp._sweep import _trial

ENGINES = ("auto", "fused", "jax")
_SAID: set[str] = set()


def choose(engine: str, job: Job, device: Any, *, own_problems: bool = False) -> str:
    """Turn a caller's `engine` into "fused" or "jax".

    Before "fused" is returned, the kernel is compiled, and on a GPU checked against JAX (`_trial`).
    """
    if choice("engine", engine, ENGINES) == "jax":
        return "jax"
    obstacle = _fused.obstacle(job, device)
    if engine == "fused" and obstacle:
        raise ValueError(f"the fused engine does not apply, as {obstacle}: use engine='auto'")
    if engine == "auto" and (obstacle or not _fused.is_faster(job, device)):
        return "jax"
    try:
        kernel = _fused.kernel_for(job, device, own_problems=own_problems)
        if _trial.is_needed(device):
            _trial.require_pass(kernel, job.agent, device)
    except _fused.BuildError as error:
        if engine == "fused":
            raise _fused.BuildError(f"{error}. Or choose the engine 'jax'") from None
        if str(error) not in _SAID:
            _SAID.add(str(error))
            warnings.warn(f"running on JAX, which is slower, because {error}", stacklevel=4)
        return "jax"
    return "fused"
