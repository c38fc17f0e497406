"""`jaxssp sweep`."""

import dataclasses
import os
from pathlib import Path
from typing import Literal

import jax
import tyro

import jaxssp
from jaxssp._cli import _cluster
from jaxssp._cli._options import Engine


def sweep(
    experiment: tyro.conf.Positional[Path],
    out: Path | None = None,
    dry_run: bool = False,
    distributed: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    progress: bool = True,
    engine: Engine | None = None,
    lock: bool = True,
    rank_by: Literal["total", "final"] | None = None,
    assume_unchanged: bool = False,
) -> int:
    """Run an experiment file, and write its report. The same command continues a stopped run.

    Args:
        experiment: A TOML file of problems, agents and seeds.
        out: The folder for results, checkpoints and the report.
        dry_run: Only check the file, and print the cells and the memory that they need.
        distributed: Be one process of a cluster job, such as Slurm's, that JAX detects.
        coordinator: HOST:PORT of process 0, to form a job by hand, with no detection.
        processes: With --coordinator, how many processes the job has.
        process_id: With --coordinator, which of them this is, from 0.
        progress: Show a progress bar.
        engine: The engine, in place of the file's.
        lock: Hold the folder against other sweeps. Turn it off on a file system without locks.
        rank_by: Compare the sum over the run, or its last quarter, in place of the file's choice.
        assume_unchanged: Go on with cells whose functions cannot be compared, as after an upgrade.
    """
    given = [flag is not None for flag in (coordinator, processes, process_id)]
    if any(given) and not all(given):
        raise ValueError("--coordinator, --processes and --process-id go together")
    if out is None and not dry_run:
        raise ValueError("give a folder with --out, or pass --dry-run")
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    if coordinator is not None:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=_cluster.address_to_bind(coordinator),
        )
    elif distributed:
        jax.distributed.initialize(local_device_ids=_cluster.own_cards(os.environ))
    plan = jaxssp.experiment.Experiment.load(experiment)
    if engine is not None or not lock or assume_unchanged:
        plan = dataclasses.replace(
            plan,
            engine=engine or plan.engine,
            lock=lock and plan.lock,
            assume_unchanged=assume_unchanged or plan.assume_unchanged,
        )
    if dry_run or out is None:
        print(plan.describe())
        return 0
    report = plan.run(out, progress=progress).ranked_by(rank_by or plan.rank_by)
    if jax.process_index() == 0:
        report.write(out)
        print(f"{report!r}\n\nwrote the tables and plots in {out}")
    return int(bool(report.failures()))
