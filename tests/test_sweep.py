import importlib.metadata
import os

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from oracles import assert_same
from scipy import stats

import jaxssp
from jaxssp import _tiles, agents


@pytest.fixture(scope="module")
def agent(env):
    return agents.make("lsvi-ucb", env, 50)


def sweep(env, agent, seeds, **options):
    record = jaxssp.Record(steps=5)
    return jaxssp.sweep(env, agent, seeds, 50, record=record, progress=False, **options)


def test_a_seed_keeps_its_bits_in_any_batch_and_any_chunks(env, agent, monkeypatch):
    many = sweep(env, agent, 70, keep_state=True)
    monkeypatch.setattr(_tiles, "_CHUNK_SECONDS", 1e-9)
    few = sweep(env, agent, 5, keep_state=True)
    assert_same((few.regret, few.state), jax.tree.map(lambda x: x[:5], (many.regret, many.state)))
    assert len(np.unique(many.regret[:, -1])) == 70
    assert not np.array_equal(few.regret, sweep(env, agent, 5, seed=1).regret)


def test_seed_i_is_run_with_the_folded_key(x64, env, agent):
    result = jaxssp.sweep(env, agent, 3, 50, seed=7, tile_width=2, progress=False)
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
    np.testing.assert_allclose(ax.lines[0].get_ydata(), good.mean(0), rtol=1e-5)
    assert f"{20 - len(good)} failed" in ax.get_legend().get_texts()[0].get_text()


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


def test_a_saved_result_comes_back_whole(env, agent, tmp_path):
    result = sweep(env, agent, 3)
    result.save(tmp_path / "new" / "result.npz")
    loaded = jaxssp.load_result(tmp_path / "new" / "result.npz")
    for name in vars(result).keys() - {"settings"}:
        assert_same(getattr(loaded, name), getattr(result, name))
    assert result.settings.items() <= loaded.settings.items()
    assert loaded.settings["jax_version"] == importlib.metadata.version("jax")
    assert (loaded.settings["agent"], loaded.settings["tile_width"]) == ("lsvi-ucb", 64)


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
