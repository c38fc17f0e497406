"""What the tests of experiments share."""

import os
import signal
import subprocess
import sys

from jaxssp.experiment import Experiment

FILE = """
seeds = 11
episodes = 50
tile_width = 4

[[problems]]
name = "detour"

[[agents]]
name = "lsvi-ucb"
bonus_scale = [0.5, 1]
"""


def experiment(scales=(0.5, 1), **changes):
    learner = {"name": "lsvi-ucb", "bonus_scale": scales}
    fields = {"problems": ["detour"], "agents": [learner], "seeds": 11, "episodes": 50}
    return Experiment(**{**fields, "tile_width": 4, **changes})


def arrays(report):
    return [(r.regret, r.pseudo_regret, r.steps, r.diagnostics) for r in report.results.values()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start(folder, *words, text=FILE, devices=1, program=("-m", "jaxssp")):
    (folder / "a.toml").exists() or (folder / "a.toml").write_text(text)
    command = [sys.executable, *program, "sweep", "a.toml", "--out", "out", *words]
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    # A test run in the background ignores Ctrl-C, and a child would inherit that.
    ignored = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL)
    finally:
        signal.signal(signal.SIGINT, ignored)
