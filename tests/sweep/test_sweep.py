import importlib.metadata
import itertools
import os

import jax
import numpy as np
import pytest
import tqdm
from matplotlib.figure import Figure
from oracles import assert_same
from scipy import stats

import jaxssp
from jaxssp import agents
from jaxssp._sweep import _engines, _pool, _tiles
from jaxssp.agents._lsvi_ucb import LsviUcb


@pytest.fixture(scope="module")
def agent(env):
    return agents.make("lsvi-ucb", env, 50)


def sweep(env, agent, seeds, **options):
    record = jaxssp.Record(steps=5)
    return jaxssp.sweep(env, agent, seeds, 50, record=record, progress=False, **options)


@pytest.mark.parametrize("options", [{"engine": "fused"}, {"engine": "jax", "tile_width": 64}])
@pytest.mark.slow
def test_a_seed_keeps_its_bits_in_any_batch_and_any_chunks(env, agent, monkeypatch, options):
    many = sweep(env, agent, 70, keep_state=True, **options)
    monkeypatch.setattr(_tiles, "_CHUNK_SECONDS", 1e-9)
    few = sweep(env, agent, 5, keep_state=True, **options)
    assert_same((few.regret, few.state), jax.tree.map(lambda x: x[:5], (many.regret, many.state)))
    assert len(np.unique(many.regret[:, -1])) == 70
    assert not np.array_equal(few.regret, sweep(env, agent, 5, seed=1).regret)


@pytest.mark.parametrize("engine", ["fused", "jax"])
@pytest.mark.slow
def test_seed_i_is_run_with_the_folded_key(x64, env, agent, engine):
    result = jaxssp.sweep(env, agent, 3, 50, seed=7, tile_width=2, progress=False, engine=engine)
    assert result.regret.dtype == np.float64
    for i in range(3):
        alone = jaxssp.run(env, agent, jax.random.fold_in(jax.random.key(7), i), 50)
        np.testing.assert_allclose(result.regret[i], alone.regret, atol=1e-9)


def test_failed_seeds_are_named_and_never_averaged(env, agent):
    limit = int(np.median(sweep(env, agent, 20).steps))
    with pytest.warns(RuntimeWarning, match="seeds failed.*STEP_LIMIT.*max_steps"):
        result = sweep(env, agent, 20, max_steps=limit)
    good = result.pseudo_regret[result.status == 0]
    assert 0 < len(good) < 20
    assert f"{good[:, -1].mean(dtype=float):.6g}" in result.summary()
    ax = jaxssp.plot.regret(result, Figure().subplots())
    # The solid line ends where the mean is no longer over all seeds.
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.pseudo_regret.mean(0), rtol=1e-5)
    assert f"{20 - len(good)} of 20 seeds failed" in ax.get_legend().get_texts()[0].get_text()


def test_the_band_is_students_interval_and_labels_stay_text(env, agent):
    result, given = sweep(env, agent, 10), Figure().subplots()
    ax = jaxssp.plot.regret({"_costs $\\oops$": result}, given, loglog=True)
    ax.figure.savefig(os.devnull, format="png")
    assert ax is given and ax.get_xscale() == ax.get_yscale() == "log"
    assert "_costs" in ax.get_legend().get_texts()[0].get_text()
    band, final = ax.collections[0].get_paths()[0].vertices, result.pseudo_regret[:, -1]
    expected = stats.t.interval(0.95, 9, final.mean(), stats.sem(final))
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 50, 1]), expected, rtol=1e-5)


def test_work_that_cannot_fit_is_refused(env, agent):
    with pytest.raises(MemoryError, match=r"results of 2,000,000,000 seeds need about .* GB"):
        sweep(env, agent, 2 * 10**9)
    with pytest.raises(MemoryError, match="lower tile_width"):
        sweep(env, agent, 1, tile_width=10**9)


def test_max_memory_narrows_the_tiles_and_changes_no_result(env, agent):
    free, tight = (sweep(env, agent, 40, max_memory=limit) for limit in (None, 250_000))
    assert tight.settings["tile_width"] < free.settings["tile_width"]
    assert_same(tight.regret, free.regret)
    with pytest.raises(MemoryError, match="raise max_memory"):
        sweep(env, agent, 1, max_memory=5000)


@pytest.mark.slow
def test_a_new_number_of_episodes_compiles_nothing(env, monkeypatch):
    traces, plan = [], LsviUcb.plan
    monkeypatch.setattr(LsviUcb, "plan", lambda *a: traces.append(None) or plan(*a))
    for episodes in 30, 100, 700:
        agent = agents.make("lsvi-ucb", env, episodes, max_horizon=136)
        result = jaxssp.sweep(env, agent, 16, episodes, engine="jax", progress=False)
        assert result.episodes[-1] == episodes and np.isfinite(result.regret).all()
    assert len(traces) == 1 and result.settings["tile_width"] == 16


@pytest.mark.parametrize("call", [0.001, 0.24, 0.3, 5.0])
def test_the_cost_of_a_call_never_crowds_out_its_steps(monkeypatch, call):
    step, chunks = 1e-4, []

    def on_a_model_clock(self, job, progress, budget):
        chunks.append(call + step * budget[1])
        return progress, None, np.array([0, budget[1]]), chunks[-1]

    monkeypatch.setattr(_engines.JaxEngine, "_timed", on_a_model_clock)
    engine = _engines.JaxEngine(None, None)
    for _ in range(60):
        engine.advance(None, None, 0.25)
    assert call * len(chunks) < 0.5 * sum(chunks)
    assert max(chunks) < 1.1 * max(0.25, 4 * call)


def test_a_log_gets_a_few_lines_of_progress(capsys, monkeypatch):
    seconds = itertools.count()
    monkeypatch.setattr(tqdm.std, "time", lambda: next(seconds))
    _pool.execute([lambda _: (n for n in range(1, 1001))], [None], 1, 1000, progress=True)
    log = capsys.readouterr().err
    lines = [line for line in log.splitlines() if line]
    assert 3 <= len(lines) <= 7 and lines[-1].startswith("100%") and "\r" not in log


def test_a_saved_result_comes_back_whole(env, agent, tmp_path):
    result = sweep(env, agent, 3)
    result.save(tmp_path / "new" / "result.npz")
    loaded = jaxssp.load_result(tmp_path / "new" / "result.npz")
    for name in vars(result).keys() - {"settings"}:
        assert_same(getattr(loaded, name), getattr(result, name))
    assert result.settings.items() <= loaded.settings.items()
    assert loaded.settings["jax_version"] == importlib.metadata.version("jax")
    assert (loaded.settings["agent"], loaded.settings["tile_width"]) == ("lsvi-ucb", 4)


def test_a_failed_save_keeps_the_old_file(env, agent, tmp_path, monkeypatch):
    path = tmp_path / "result.npz"
    jaxssp.run(env, agent, jax.random.key(0), 50).save(path)

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"cannot write .*result\.npz: No space"):
        sweep(env, agent, 3).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert jaxssp.load_result(path).regret.shape == (50,)


def test_other_files_are_not_taken_for_results(tmp_path):
    path = tmp_path / "other.npz"
    np.savez(path, costs=[1])
    with pytest.raises(ValueError, match="not a jaxssp result"):
        jaxssp.load_result(path)
    np.savez(path, format_version=99)
    with pytest.raises(ValueError, match="format is 99"):
        jaxssp.load_result(path)
