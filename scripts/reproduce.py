"""Put each regret bound to an experiment that could fail, and write figures and a table."""

import os
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tyro
from matplotlib.figure import Figure
from processes import in_new_process
from studies import (
    adaptive,
    causes,
    constants,
    control,
    depth,
    exploring,
    frozen,
    goals,
    horizon,
    logarithmic,
    logs,
    mixtures,
    neural,
    optimism,
    published,
    reduction,
    sizes,
    square_root,
)
from studies.tools import Budget, as_markdown

STUDIES = {  # The longest come first, so that the processes end together.
    "goals": goals.simulators,
    "goals-others": goals.others,
    "held-out": control.held_out,
    "neural-losses": neural.losses,
    "neural-long": neural.long,
    "neural-held-out": neural.held_out,
    "neural": neural.tuned,
    "exploring": exploring.tuned,
    "exploring-held-out": exploring.held_out,
    "exploring-sizes": exploring.sizes,
    "horizon": horizon.study,
    "optimism": optimism.study,
    "square-root": square_root.study,
    "control": control.benchmark,
    "causes": causes.study,
    "frozen": frozen.study,
    "adaptive": adaptive.study,
    "logs": logs.study,
    "goals-rooms": goals.rooms,
    "depth": depth.study,
    "sizes": sizes.study,
    "constants": constants.study,
    "published": published.study,
    "mixtures": mixtures.study,
    "reduction": reduction.study,
    "logarithmic": logarithmic.study,
}


def run(name: str, out: Path, quick: bool) -> str:
    """Write one study's figure, and return its findings."""
    warnings.simplefilter("error", RuntimeWarning)  # A failed seed ends the script.
    started, figure = time.perf_counter(), Figure((13, 4.8), layout="constrained")
    table = f"## {name}\n\n{as_markdown(STUDIES[name](figure, Budget(quick)))}\n"
    if quick:
        figure.suptitle("Quick mode: too small to show anything")
    figure.savefig(out / f"{name}.png", dpi=100)
    print(f"{table}\n{time.perf_counter() - started:.0f} s\n", flush=True)
    return table


def take_cores(free: list[int], jobs: int) -> None:
    """Keep this thread to one job's share of the cores.

    Jobs that share cores run at half the speed, since XLA's threads then wait for each other.
    """
    if hasattr(os, "sched_setaffinity"):  # Only Linux has it.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[free.pop() % len(cores) :: jobs])


def main(
    studies: tyro.conf.Positional[tuple[str, ...]] = tuple(STUDIES),
    out: Path = Path("out/reproduce"),
    quick: bool = False,
    jobs: int = 2,
) -> None:
    """Write OUT/STUDY.png for each study, and their findings as OUT/findings.md.

    Args:
        studies: The studies to run.
        out: The folder to write to.
        quick: Use few seeds and episodes. It tests the script, and is evidence of nothing.
        jobs: The studies to run at once. Compiling keeps only one core busy.
    """
    if unknown := set(studies) - set(STUDIES):
        sys.exit(f"unknown studies {sorted(unknown)}; choose from {', '.join(STUDIES)}")
    out.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The jobs share a GPU.
    tables, jobs = [], min(jobs, len(studies))
    # Each study gets a new process. JAX keeps every program that it compiles, and those of a few
    # studies use up the 65,530 memory mappings that Linux allows a process.
    with ThreadPoolExecutor(jobs, initializer=take_cores, initargs=([*range(jobs)], jobs)) as pool:
        for table in pool.map(lambda name: in_new_process(run, name, out, quick), studies):
            tables.append(table)
            (out / "findings.md").write_text("\n".join(tables), encoding="utf-8")


if __name__ == "__main__":
    tyro.cli(main)
