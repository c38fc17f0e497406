"""The kernel's CUDA branch, run on a stand-in for a warp, and the trial that a card must pass."""

import dataclasses
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from oracles import assert_same, random_factors

import jaxssp
from jaxssp import agents, envs
from jaxssp._cli import main
from jaxssp._fused import _build
from jaxssp._fused._stepped_agents import ReplaySteps
from jaxssp._sweep import _trial
from jaxssp.experiment import Experiment

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a card needs no stand-in")
slow = pytest.mark.slow

# What is not C++ in `device.h`, and the stream, which a CPU does not have.
TRANSLATIONS = {
    r"(\w+)<<<(.*)>>>(\(.*\));": r"run_blocks(\2, [&] { \1\3; });",
    r"asm volatile\(.*globaltimer.*\);": "now = global_timer();",
    r"frame.api->XLA_FFI_Stream_Get\(&asked\)": "nullptr",
}


@pytest.fixture
def use_stand_in(request, monkeypatch, tmp_path):
    """A function after whose call the kernel is the CUDA branch, with any other `changes`."""

    def start(**changes):
        request.getfixturevalue("new_process")
        source = shutil.copytree(_build.SOURCE, tmp_path / "kernel")
        for name, patterns in ({"device": TRANSLATIONS} | changes).items():
            (path,) = source.glob(f"{name}.*")
            for pattern, replacement in patterns.items():
                text, count = re.subn(pattern, replacement, path.read_text())
                assert count == 1
                path.write_text(text)
        (source / "origin").write_text(str(tmp_path))  # XLA takes each kernel's name only once.
        monkeypatch.setattr(_build, "SOURCE", source)
        monkeypatch.setenv("CXX", f"c++ -include {Path(__file__).with_name('warp.h')}")

    return start


def sweep(env, agent, **options):
    options = {"record": jaxssp.Record(4, steps=64), "keep_state": True, "tile_width": 40} | options
    return jaxssp.sweep(env, agent, 37, 30, progress=False, **options)


@pytest.mark.parametrize(
    "shape, name, variants",
    [
        ((6, 3, 3), "lsvi-ucb", [{}, {"planner": "fixed-point", "replan": "doubling"}]),
        pytest.param(
            (6, 3, 3),
            "lsvi-adaptive",
            [{}, {"planner": "backups"}, {"exploration": "thompson"}],
            marks=slow,
        ),
        # This regression is too large for shared memory.
        pytest.param((40, 4, 9), "lsvi-ucb", [{}, {"planner": "fixed-point"}], marks=slow),
    ],
)
def test_it_has_the_bits_of_the_cpu_kernel(use_stand_in, shape, name, variants):
    features, theta, mu = random_factors(0, *shape)
    features[[0, 2], [0, 1]] = 0
    env = envs.from_factors(features, theta, mu, np.full(shape[0], 1 / shape[0]))

    def results():
        learners = [agents.make(name, env, 30, **options) for options in variants]
        found = [sweep(env, agent, engine="fused") for agent in learners]
        return [dataclasses.replace(result, settings=None) for result in found]

    expected = results()
    use_stand_in()
    assert_same(results(), expected)
    assert "warp.h" in " ".join(_build.command(_build.Variant("runs", "", ())))


@slow
def test_so_it_does_in_float64_with_a_problem_and_settings_for_each_seed(
    x64, use_stand_in, tmp_path
):
    def regrets(folder):
        problems = [{"name": "detour", "key": [0, 1]}]
        learners = [{"name": "lsvi-ucb", "bonus_scale": [0.5, 1], "horizon": 20}]
        report = Experiment(problems, learners, 5, 30, engine="fused").run(tmp_path / folder)
        return [result.regret for result in report.results.values()]

    expected = regrets("cpu")
    use_stand_in()
    assert_same(regrets("cuda"), expected)


@pytest.mark.parametrize("has_values", [False, pytest.param(True, marks=slow)])
def test_a_warp_for_each_seed_has_the_bits_of_one_thread(use_stand_in, has_values):
    env, options = ReplaySteps().example(
        {"ACTIONS": 3, "ACTIVE": 5, "BINARY": not has_values, "ESCAPES": True}, 3
    )

    def result():
        agent = agents.lsvi_adaptive(**options)
        found = jaxssp.sweep(env, agent, 3, 20, keep_state=True, engine="fused")
        return dataclasses.replace(found, settings=None)

    expected = result()
    use_stand_in()
    assert_same(result(), expected)


@slow
@pytest.mark.parametrize("name", ["lsvi-adaptive", "horizon-free"])
def test_tables_and_the_search_agree_with_the_cpu_kernel(x64, use_stand_in, name):
    """A warp adds in another order than a vector does, so these differ in their last bits."""
    env = envs.random_mdp(0, 40) if name == "lsvi-adaptive" else envs.detour(0)

    def result():
        found = jaxssp.sweep(env, agents.make(name, env), 3, 20, keep_state=True, engine="fused")
        return dataclasses.replace(found, settings=None)

    expected = result()
    use_stand_in()
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, 1e-7, 1e-7), result(), expected)


@pytest.fixture
def trials(monkeypatch):
    """The CPU is treated as a card. It lists the engines that its trials run."""
    seen, played = [], _trial._played
    monkeypatch.setattr(_trial, "is_needed", lambda device: True)
    monkeypatch.setattr(_trial, "_played", lambda *a: seen.append(a[2]) or played(*a))
    return seen


def engine_of(env, **options):
    return sweep(env, agents.make("lsvi-ucb", env, 30), **options).settings["engine"]


@slow
def test_a_card_is_compared_once_and_must_launch_in_each_process(
    env, use_stand_in, trials, monkeypatch
):
    use_stand_in()
    monkeypatch.setenv("LAUNCH_ERROR", "out of memory")
    with pytest.warns(UserWarning, match="running on JAX.*launch failed.*out of memory"):
        assert engine_of(env) == "jax"
    monkeypatch.delenv("LAUNCH_ERROR")
    for expected in ["fused", "jax"], ["fused"]:
        _trial._KNOWN.clear()
        trials.clear()
        assert engine_of(env) == engine_of(env) == "fused" and trials == expected
    _trial._KNOWN.clear()
    monkeypatch.setenv("LAUNCH_ERROR", "CUDA driver version is insufficient")
    with pytest.warns(UserWarning, match="running on JAX.*driver version"):
        assert engine_of(env) == "jax"
    with pytest.raises(RuntimeError, match=r"driver version.*choose the engine 'jax'"):
        engine_of(env, engine="fused")


@slow
def test_a_kernel_that_computes_wrongly_is_never_trusted(env, use_stand_in, trials):
    use_stand_in(lsvi_ucb={r"return beta \* width;": "return 1.02f * beta * width;"})
    with pytest.warns(UserWarning, match=r"running on JAX.* \d of 40 seeds agree"):
        assert engine_of(env) == "jax"
    _trial._KNOWN.clear()
    trials.clear()
    with pytest.raises(RuntimeError, match=r"seeds agree with JAX. To try it again, delete .*json"):
        engine_of(env, engine="fused")
    assert not trials


@slow
def test_the_doctor_reports_the_comparison_and_the_rates(capsys, request, monkeypatch):
    assert main(["doctor", "--seeds", "40"]) == 0
    said = capsys.readouterr().out
    assert len(re.findall(r"Kernel: .* passes: [34]\d of 40", said)) == 5
    assert len(re.findall(r"(fused|jax) +40 x [\d,]+ +[\d,]+$", said, re.M)) == 4
    assert jax.__version__ in said and str(Path.home()) not in said
    request.getfixturevalue("new_process")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert main(["doctor", "--seeds", "40"]) == 1
    said = capsys.readouterr().out
    assert "none that works" in said and "FAILS" in said and "install a C++17" in said
