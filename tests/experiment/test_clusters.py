import contextlib
import dataclasses
import errno
import fcntl
import signal
import socket
import time

import jax
import numpy as np
import pytest
from experiments import FILE, arrays, experiment, start
from oracles import assert_same

from jaxssp._sweep import _sizing, _tiles
from jaxssp.experiment import Experiment, _hosts, load_report

# A chunk of the usual length can be a whole sweep on a fast machine. With the shortest chunks, a
# sweep writes thousands of checkpoints on any machine, and a signal often arrives inside one.
IN_SHORTEST_CHUNKS = """
from jaxssp._cli import main
from jaxssp._sweep import _tiles

_tiles._CHUNK_SECONDS = 1e-9
raise SystemExit(main())
"""


def job():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return "--coordinator", address, "--processes", "2", "--process-id"


def stamps(folder):
    """Those of the checkpoints. One may be replaced while they are listed."""
    found = set()
    for path in folder.rglob("running-*"):
        with contextlib.suppress(FileNotFoundError):
            found.add(path.stat().st_mtime_ns)
    return found


def wait_for_progress(folder, process, before):
    while stamps(folder) <= before:
        assert process.poll() is None
        time.sleep(0.02)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="bits are promised per platform")
@pytest.mark.slow
def test_devices_and_processes_change_no_bit(tmp_path):
    whole = experiment().run(tmp_path / "whole", progress=False)
    for name in "devices", "processes":
        (tmp_path / name).mkdir()
    words, started = job(), [start(tmp_path / "devices", devices=4)]
    started += [start(tmp_path / "processes", *words, rank) for rank in "01"]
    try:
        assert [process.wait(300) for process in started] == [0, 0, 0]
    finally:
        for process in started:
            process.kill()
    for name in "devices", "processes":
        assert_same(arrays(load_report(tmp_path / name / "out")), arrays(whole))


@pytest.mark.parametrize("engine", ["fused", "jax"])
@pytest.mark.slow
def test_a_sweep_that_is_killed_and_lengthened_equals_one_that_never_stopped(
    tmp_path, monkeypatch, engine
):
    episodes = 20_000
    text = FILE.replace("= 50", f"= {episodes}").replace("= 11", "= 3").replace("0.5, ", "")
    text = f'checkpoint_seconds = 0\nengine = "{engine}"\n{text}horizon = 100\n'
    rng = np.random.default_rng(0)
    for how, code in (signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130):
        before = stamps(tmp_path)
        process = start(tmp_path, text=text, program=("-c", IN_SHORTEST_CHUNKS))
        wait_for_progress(tmp_path, process, before)
        time.sleep(0.05 * rng.random())
        process.send_signal(how)
        assert process.wait(60) == code
    restored, restore = [], _tiles.Tile.restore
    monkeypatch.setattr(_tiles.Tile, "restore", lambda *a: restored.append(restore(*a)))
    plan = dataclasses.replace(Experiment.load(tmp_path / "a.toml"), episodes=episodes + 1000)
    resumed = plan.run(tmp_path / "out", progress=False)
    points = next(iter(resumed.results.values())).episodes
    straight = dataclasses.replace(plan, record=points).run(tmp_path / "straight", progress=False)
    assert len(restored) == 1
    assert_same(arrays(resumed), arrays(straight))


@pytest.mark.slow
def test_sigterm_to_one_process_makes_all_save_and_exit(tmp_path):
    text = FILE.replace("= 50", "= 100_000_000").replace("= 11", "= 8").replace("0.5, ", "")
    words = job()
    started = [
        start(tmp_path, *words, rank, text=f"checkpoint_seconds = 1\n{text}") for rank in "01"
    ]
    try:
        while len(before := stamps(tmp_path)) < 2:
            wait_for_progress(tmp_path, started[0], before)
        started[1].send_signal(signal.SIGTERM)
        assert [process.wait(60) for process in started] == [143, 143]
    finally:
        for process in started:
            process.kill()
    assert len(stamps(tmp_path) - before) == 2


def test_jaxs_private_client_is_where_we_look_for_it():
    from jax._src.lib import _jax

    assert _hosts._client() is None and hasattr(jax.config, "jax_enable_preemption_service")
    methods = {"key_value_set", "key_value_try_get", "blocking_key_value_get"}
    assert methods <= set(dir(_jax.DistributedRuntimeClient))


def test_a_file_system_without_locks_has_a_way_on(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(ValueError, match=r"no locks .*--no-lock"):
        experiment().run(tmp_path)
    assert experiment(lock=False).run(tmp_path).table()[0]["seeds"] == 11


@pytest.mark.parametrize(
    "line, files",
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "4096"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": "4096"}),
        ("0::/", {"memory.max": "4096"}),
    ],
)
def test_a_jobs_memory_is_its_control_groups_limit(tmp_path, line, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": f"3:cpu:/other\n{line}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(_sizing._cgroup_limits(tmp_path)) == [4096]
