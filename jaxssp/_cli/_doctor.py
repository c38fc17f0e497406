"""`jaxssp doctor`."""

import collections
import importlib.metadata
import platform
import subprocess
import time
import warnings
from typing import Any

import jax

import jaxssp
from jaxssp import agents, envs
from jaxssp._fused import BuildError, _binding, _build
from jaxssp._rollout._run import make_job
from jaxssp._sweep import _sizing, _trial
from jaxssp.experiment._tables import as_text

_AGENTS = "lsvi-ucb", "lsvi-adaptive"
_ONLY_COMPARED = (
    ("acrobot", "lsvi-adaptive"),
    ("gridworld", "lsvi-adaptive"),
    ("detour", "horizon-free"),
)
_EPISODES = {"fused": 1000, "jax": 100}


def doctor(seeds: int | None = None) -> int:
    """Print the devices and the compilers, compare the two engines here, and time them.

    The exit code is 1 if the fused engine cannot be built, or fails the comparison.

    Args:
        seeds: For the timing; by default 128 for each core of a CPU, or 32,768 for each GPU.
    """
    devices = jax.local_devices()
    if seeds is None:
        on_cpu = devices[0].platform == "cpu"
        seeds = 128 * _sizing.cores() if on_cpu else 2**15 * len(devices)
    for name, fact in _facts(devices).items():
        print(f"{name + ':':10}{fact}", flush=True)
    env, rows, is_sound = envs.random_linear(), [], True
    for name in _AGENTS:
        agent = agents.make(name, env, _EPISODES["fused"])
        passes = _passes(name, env, agent, devices[0])
        is_sound &= passes
        for engine, episodes in _EPISODES.items():
            if engine == "jax" or passes:
                rate = _rate(env, agent, seeds, episodes, engine)
                work = f"{seeds:,} x {episodes:,}"
                rows.append(
                    {"agent": name, "engine": engine, "seeds x episodes": work, "episodes/s": rate}
                )
    for problem, name in _ONLY_COMPARED:
        other = envs.make(problem)
        is_sound &= _passes(f"{name} on {problem}", other, agents.make(name, other), devices[0])
    print(f"\nOn {env}, without compiling:\n{as_text(rows)}")
    return int(not is_sound)


def _facts(devices: list[Any]) -> dict[str, str]:
    versions = [
        f"{name} {importlib.metadata.version(name)}" for name in ("jaxssp", "jax", "jaxlib")
    ]
    kinds = collections.Counter(device.device_kind for device in devices)
    memory = _sizing.gigabytes(_sizing.device_memory(devices[0]))
    facts = {
        "Versions": f"{', '.join(versions)}, Python {platform.python_version()}",
        "Host": f"{platform.platform()}, {_sizing.cores()} cores",
        "Devices": f"{', '.join(f'{count} x {kind}' for kind, count in kinds.items())}, {memory}",
        "Floats": str(jax.dtypes.canonicalize_dtype(float)),
        "C++": _compiler(None),
    }
    if devices[0].platform == "gpu":
        facts["CUDA"] = " ".join(devices[0].client.platform_version.split())
        facts["Driver"] = _trial.driver() or "unknown"
        facts["nvcc"] = _compiler("native")
    return facts


def _compiler(architecture: str | None) -> str:
    try:
        return _build.compiler_version(_build.Variant("", "", (), False, architecture))
    except (OSError, subprocess.CalledProcessError) as error:
        return f"none that works ({error})"


def _passes(label: str, env: envs.Env, agent: agents.Agent, device: Any) -> bool:
    """Compare the engines on a problem of the shape of `env`, and print the verdict."""
    verdict = _compared(env, agent, device)
    print(f"{'Kernel:':10}{label} {'passes' if verdict.passed else 'FAILS'}: {verdict.finding}")
    return verdict.passed


def _compared(env: envs.Env, agent: agents.Agent, device: Any) -> _trial.Verdict:
    job, _ = make_job(env, agent, 1, None, 1, None)
    if obstacle := _binding.obstacle(job, device):
        return _trial.Verdict(False, obstacle)
    try:
        kernel = _binding.kernel_for(job, device, own_problems=False)
    except BuildError as error:
        return _trial.Verdict(False, str(error))
    return _trial.judge(kernel, agent, device)


def _rate(env: envs.Env, agent: agents.Agent, seeds: int, episodes: int, engine: Any) -> str:
    with warnings.catch_warnings(action="ignore"):  # Compile first; the step limit would warn.
        jaxssp.sweep(env, agent, seeds, episodes, engine=engine, progress=False, max_steps=1)
    started = time.perf_counter()
    jaxssp.sweep(env, agent, seeds, episodes, engine=engine, progress=False)
    return f"{seeds * episodes / (time.perf_counter() - started):,.0f}"
