"""Measure speed, compile time and peak memory on whatever device is present.

Each case runs in a process of its own, with an empty cache, so that its compile time and memory are
its own. A second process then times the start from that cache.
"""

import dataclasses
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import benchmark_cases
import jax
import numpy as np
import tyro
from benchmark_cases import CASES, PEER_EPISODES, WIDE_CASES, Work, peer
from processes import in_new_process

import jaxssp


class Run(NamedTuple):
    """One timed run. Only a sweep has steps and a regret."""

    rate: float
    cpu_seconds: float
    steps: float
    regret: float  # The mean of the seeds; or their cost, where the optimum is not known.

    @classmethod
    def of(cls, work: Work) -> "Run":
        wall, cpu = time.perf_counter(), time.process_time()
        result = work.run()
        times = work.amount / (time.perf_counter() - wall), time.process_time() - cpu
        if not isinstance(result, jaxssp.Result):
            return cls(*times, 0, 0)
        totals = result.cost if result.regret is None else result.regret
        return cls(*times, float(np.sum(result.steps, dtype=float)), float(totals[:, -1].mean()))

    def beside(self, rival: dict[str, float]) -> float:
        """This run's speed, as a multiple of the one that a rival reports."""
        if "episodes_per_second" in rival:
            return self.rate / rival["episodes_per_second"]
        return self.steps / self.cpu_seconds / rival["steps_per_cpu_second"]


@dataclasses.dataclass(frozen=True)
class Trial:
    """One case, as a new process is told to run it."""

    case: str
    cache: str
    problem: Path | None
    rlberry: Path | None

    def work(self) -> Work:
        benchmark_cases.PROBLEM_FILE, os.environ["JAXSSP_CACHE"] = self.problem, self.cache
        if self.rlberry is not None:
            return peer(self.rlberry, PEER_EPISODES)
        return (CASES | WIDE_CASES)[self.case]()

    def start(self) -> float:
        """Seconds of compiling: the first call, less a repeat of it."""
        work = self.work()
        return seconds(work.compile) - seconds(work.compile)

    def measure(self, repeats: int, rival: str | None) -> dict[str, str]:
        work = self.work()
        compiling = seconds(work.compile) - seconds(work.compile)
        runs, ratios = [], []
        for _ in range(repeats):
            runs.append(Run.of(work))
            if rival is not None:
                words = [word.format(**work.facts) for word in shlex.split(rival)]
                ratios.append(runs[-1].beside(json.loads(subprocess.check_output(words))))
        rate, cpu, steps, regret = np.median(runs, axis=0)
        device = jax.local_devices()[0]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        peak = (device.memory_stats() or {}).get("peak_bytes_in_use", peak)
        return {
            "Rate": f"{rate:,.0f} {work.unit}/s",
            "Steps/s": f"{steps * rate / work.amount:,.0f}" if steps else "",
            "Regret or cost": f"{regret:,.0f}" if steps else "",
            **({"Times the rival": f"{np.median(ratios):.2f}"} if ratios else {}),
            "CPU (s)": "" if work.elsewhere else f"{cpu:.3g}",
            "Peak (MB)": "" if work.elsewhere else f"{peak / 1e6:,.0f}",
            "Device": "cpu" if work.elsewhere else device.device_kind,
            "Compile (s)": f"{compiling:.1f}",
        }


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def main(
    cases: tyro.conf.Positional[tuple[str, ...]] = tuple(CASES),
    repeats: int = 3,
    rlberry: Path | None = None,
    problem: Path | None = None,
    rival: str | None = None,
) -> None:
    """Print a Markdown table.

    Args:
        cases: The cases to run.
        repeats: Timed runs of each; the median is reported.
        rlberry: The Python of an environment that has rlberry, to time its LSVI-UCB as well.
        problem: A problem file, to use in place of the small and medium problems.
        rival: A command to run after each timed sweep, with {seeds}, {episodes} and {beta} filled
            in. It prints a JSON object with its "episodes_per_second" or "steps_per_cpu_second".
    """
    known = CASES | WIDE_CASES
    if unknown := set(cases) - set(known):
        sys.exit(f"unknown cases {sorted(unknown)}; choose from {', '.join(known)}")
    print(f"JAX {jax.__version__}\n")
    rows: dict[str, Path | None] = dict.fromkeys(cases)
    if rlberry is not None:
        rows["short-rlberry"] = rlberry
    for number, (case, python) in enumerate(rows.items()):
        with tempfile.TemporaryDirectory() as cache:
            trial = Trial(case, cache, problem, python)
            row = {"Case": case, **in_new_process(trial.measure, repeats, rival)}
            has_kernel = any(Path(cache).iterdir())
            row["Cached start (s)"] = f"{in_new_process(trial.start):.1f}" if has_kernel else ""
        if number == 0:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(row.values()), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
