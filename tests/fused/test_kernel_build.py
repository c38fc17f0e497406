"""Compiling the kernel, caching it, and doing without it."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import pytest

import jaxssp
from jaxssp import agents
from jaxssp._cli import main
from jaxssp._fused import _build
from jaxssp.experiment import Experiment

SIZES = ("ACTIONS", 3), ("DIM", 3), ("OWN_PROBLEMS", 0)
VARIANT = _build.Variant("runs", "lsvi_ucb", (("STATES", 6), *SIZES))
RUN = "run --env detour --seeds 2 --episodes 20 --no-progress --out"


@pytest.fixture
def builds(new_process, monkeypatch, tmp_path):
    """The cache around a one-line source, which compiles at once. It lists the compiler's runs."""
    (tmp_path / "source").mkdir()
    (tmp_path / "source/runs.cc").write_text(
        'extern "C" [[gnu::visibility("default")]] int states() { return JAXSSP_STATES; }'
    )
    monkeypatch.setattr(_build, "SOURCE", tmp_path / "source")
    seen, compile_ = [], _build._compiled
    monkeypatch.setattr(_build, "_compiled", lambda *a: seen.append(a[0]) or compile_(*a))
    return seen


def test_the_cache_follows_the_shapes_the_source_and_the_processor(builds, monkeypatch, tmp_path):
    assert [_build.load(VARIANT)[1].states() for _ in range(2)] == [6, 6] and len(builds) == 1
    assert _build.load(_build.Variant("runs", "lsvi_ucb", (("STATES", 7), *SIZES)))[1].states() == 7
    (tmp_path / "source/other.h").write_text("")
    _build.load(VARIANT)
    run = _build._run  # Another node: the same command, and other predefined macros.
    monkeypatch.setattr(_build, "_run", lambda *words: run(*words) + "#define __AMX_TILE__ 2")
    _build.load(VARIANT)
    assert len(set(builds)) == len(builds) == 4


def test_a_damaged_library_is_never_loaded(builds, tmp_path):
    _build.load(VARIANT)
    (path,) = (tmp_path / "cache").rglob("*.so")
    whole = path.read_bytes()
    for damaged in whole[: len(whole) // 4], b"", whole[:-1] + b"x":
        path.unlink()
        path.write_bytes(damaged)
        assert _build.load(VARIANT)[1].states() == 6
    assert len(builds) == 4 and path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_costs_only_time(builds, tmp_path):
    (tmp_path / "cache").write_text("a file, where even root can make no folder")
    assert [_build.load(VARIANT)[1].states() for _ in range(2)] == [6, 6] and len(builds) == 2


@pytest.mark.parametrize(
    "compiler, cause",
    [("no-such-compiler", "No such file"), ("false", "exit status 1"), ("c++ -Dkey=+", "error")],
)
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it breaks CXX")
@pytest.mark.slow
def test_without_a_compiler_auto_says_so_once_and_fused_raises(
    new_process, monkeypatch, tmp_path, capsys, env, compiler, cause
):
    monkeypatch.setenv("CXX", compiler)
    agent = agents.make("lsvi-ucb", env, 20)
    with pytest.warns(UserWarning, match=f"running on JAX.*{cause}.*install a C") as warned:
        engines = [jaxssp.sweep(env, agent, 2, 20).settings["engine"] for _ in range(2)]
    assert engines == ["jax", "jax"] and len(warned) == 1
    with pytest.raises(RuntimeError, match="install a C"):
        jaxssp.sweep(env, agent, 2, 20, engine="fused")
    assert main([*RUN.split(), str(tmp_path / "out"), "--engine", "fused"]) == 2
    assert "error: the fused engine cannot be compiled" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's version names")
def test_the_library_needs_no_recent_cxx_runtime():
    """Python may have loaded an older one than the compiler's, as under conda."""
    content = Path(_build.load(VARIANT)[1]._name).read_bytes()
    assert set(re.findall(rb"(?:GLIBCXX|CXXABI)_[\d.]+", content)) <= {b"GLIBCXX_3.4.19"}


def test_the_kernel_names_no_constant_that_standard_cxx_lacks():
    assert not [path for path in _build.SOURCE.iterdir() if re.search(r"\bM_\w", path.read_text())]


def test_a_folder_never_changes_its_engine(request, monkeypatch, tmp_path):
    def run(seeds):
        report = Experiment(["detour"], ["lsvi-ucb"], seeds, 20).run(tmp_path / "out")
        return report.results.popitem()[1].settings["engine"]

    assert run(2) == "fused"
    request.getfixturevalue("new_process")
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("CUDACXX", "no-such-compiler")
    assert run(2) == "fused"
    with pytest.raises(RuntimeError, match=r"begun on the fused engine.*install"):
        run(3)
    assert run(2) == "fused"


@pytest.mark.slow
def test_two_commands_compile_at_once_and_a_third_compiles_nothing(tmp_path):
    def command(out):
        variables = os.environ | {"JAXSSP_CACHE": str(tmp_path / "cache")}
        words = [sys.executable, "-m", "jaxssp", *RUN.split(), tmp_path / out, "--engine", "fused"]
        subprocess.run(words, env=variables, check=True, capture_output=True)
        return jaxssp.load_result(tmp_path / out / "result.npz").regret.tolist()

    def cached():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").glob("*/*")}

    first, second = ThreadPoolExecutor(2).map(command, "ab")
    before = cached()
    assert first == second == command("c")
    assert cached() == before and {path.parent.name for path in before} == {"kernels", "xla"}
