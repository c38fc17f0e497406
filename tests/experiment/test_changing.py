"""Experiments that are edited, and folders that are damaged."""

import contextlib
import dataclasses
import math
import random
import shutil
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from experiments import arrays, contents, experiment
from oracles import assert_same

import jaxssp
from jaxssp import agents, envs
from jaxssp._sweep import _tiles
from jaxssp.experiment import Experiment, _manifest, _store, load_report

FIXED = [{"name": "lsvi-ucb", "horizon": 60}]


def test_more_episodes_go_on_and_the_shorter_report_stays(tmp_path, played):
    short = experiment(agents=FIXED, seeds=6).run(tmp_path / "a")
    played.clear()
    longer = experiment(agents=FIXED, episodes=120).run(tmp_path / "a")
    assert sorted(played) == [[0] * 4, [50, 50, 0, 0], [50] * 4]
    assert_same(arrays(longer), arrays(experiment(agents=FIXED, episodes=120).run(tmp_path / "b")))
    played.clear()
    assert_same(arrays(experiment(agents=FIXED, seeds=6).run(tmp_path / "a")), arrays(short))
    assert_same(arrays(experiment(agents=FIXED, episodes=120).run(tmp_path / "a")), arrays(longer))
    assert not played


@pytest.mark.slow
def test_the_advice_on_the_horizon_works(tmp_path, played):
    horizon = experiment([1], seeds=4).run(tmp_path).results.popitem()[1].settings["horizon"]
    experiment(agents=[{"name": "lsvi-ucb", "horizon": horizon}], seeds=4, episodes=600).run(
        tmp_path
    )
    assert played == [[0] * 4, [50] * 4]


def test_more_steps_go_on_with_the_seeds_that_were_stopped(tmp_path, played):
    whole = experiment([1]).run(tmp_path / "whole")
    steps = arrays(whole)[0][2]
    limit = int(np.sort(steps)[-2])
    with pytest.warns(RuntimeWarning, match="STEP_LIMIT"):
        experiment([1], max_steps=limit).run(tmp_path / "a")
    played.clear()
    assert_same(arrays(experiment([1]).run(tmp_path / "a")), arrays(whole))
    assert len(played) == 1 and np.count_nonzero(played[0]) == 1


@pytest.mark.parametrize("per_seed", [False, True])
@pytest.mark.slow
def test_fewer_seeds_labels_and_default_options_compute_nothing(tmp_path, computed, per_seed):
    def run(problem, agent, seeds=5):
        problems = [{"name": "detour", "per_seed": per_seed, **problem}]
        plan = experiment(problems=problems, agents=[{"name": "lsvi-ucb", **agent}], seeds=seeds)
        return arrays(plan.run(tmp_path))[0][0]

    first = run({}, {})
    computed.clear()
    assert_same(run({}, {}, 2), first[:2])
    assert_same(run({"label": "p"}, {"label": "ours"}), first)
    assert_same(run({"slowness": 1}, {"bonus_scale": 1, "replan": "interval"}), first)
    assert not computed
    for problem, agent in ({"slowness": 2}, {}), ({}, {"bonus_scale": 0.1}), ({}, {"horizon": 1}):
        assert (run(problem, agent) != first).any()
    computed.clear()
    assert_same(run({}, {}), first)
    assert not computed


@pytest.mark.slow
def test_other_work_is_never_taken_for_the_same(tmp_path, computed, env):
    family = [{"name": "detour", "per_seed": True}]
    for options in {"replan": "doubling"}, {"horizon_factor": 4.001}, {}:
        experiment(problems=family, agents=[{"name": "lsvi-ucb", **options}], seeds=1).run(tmp_path)
    assert computed == [0, 0, 0]

    def run(problem, replan):
        own = {"name": lambda env, k: agents.make("lsvi-ucb", env, k, replan=replan), "label": "a"}
        experiment(problems=problem, agents=[own], seeds=1).run(tmp_path)

    run(family, "interval")
    with pytest.warns(UserWarning, match="replan = interval"):
        run(family, "doubling")
    with pytest.warns(UserWarning, match="cannot be compared"):  # It may differ at other seeds.
        run(family, "doubling")
    run([{"name": env, "label": "p"}], "interval")
    with pytest.warns(UserWarning, match="another problem"):
        run([{"name": envs.with_cost_noise(env, "uniform"), "label": "p"}], "interval")
    assert computed == [0] * 8


@pytest.mark.slow
def test_seeds_with_their_own_problems_do_not_go_on_under_other_horizons(tmp_path, played):
    def run(agent, episodes):
        family = [{"name": "detour", "per_seed": True}]
        plan = experiment(problems=family, agents=agent, seeds=4, episodes=episodes)
        return plan.run(tmp_path).results.popitem()[1].settings["seed_0_horizon"]

    with pytest.warns(UserWarning, match="other settings for some seeds"):
        assert run(["lsvi-ucb"], 1000) == run(["lsvi-ucb"], 1001)
    assert run(FIXED, 50) == run(FIXED, 60)
    assert played == [[0] * 4, [0] * 4, [0] * 4, [50] * 4]


def test_a_state_outlives_a_change_to_the_rest_of_its_grid(tmp_path, played):
    for horizons, episodes in ([60], 50), ([60, 200], 70):
        learner = {"name": "lsvi-ucb", "horizon": horizons}
        experiment(agents=[learner], seeds=4, episodes=episodes).run(tmp_path)
    assert sorted(played) == [[0] * 4, [0] * 4, [50] * 4]


def test_an_edit_that_is_interrupted_and_undone_loses_no_report(tmp_path, monkeypatch):
    first = experiment().run(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(_tiles.Tile, "__init__", lambda *a, **k: 1 / 0)
        for edit in {"seeds": 12_000}, {"scales": [3]}, {"max_steps": 9}, {"record": 3}:
            with pytest.raises(ZeroDivisionError):
                experiment(**edit).run(tmp_path)
            with pytest.warns(UserWarning, match="the one before"):
                assert_same(arrays(load_report(tmp_path)), arrays(first))
        assert_same(arrays(experiment().run(tmp_path)), arrays(first))


@pytest.mark.slow
def test_a_map_saved_again_is_the_same_problem(tmp_path, computed):
    path = tmp_path / "a.map"
    for text in b"S.\n.G\n", b"S.\r\n.G\r\n":
        path.write_bytes(text)
        Experiment([path], ["optimal"], 1, 1).run(tmp_path / "out")
    assert computed == [0]
    path.write_bytes(b"S2\n.G\n")
    with pytest.warns(UserWarning, match="another problem"):
        Experiment([path], ["optimal"], 1, 1).run(tmp_path / "out")
    assert computed == [0, 0]


def test_another_cells_result_is_noticed(tmp_path):
    first = experiment().run(tmp_path)
    shutil.copy(*tmp_path.rglob("result.npz"))
    with pytest.raises(ValueError, match=r"result\.npz: it belongs to another cell"):
        load_report(tmp_path)
    with pytest.warns(RuntimeWarning, match="another cell.*computing it again"):
        assert_same(arrays(experiment().run(tmp_path)), arrays(first))


def test_a_lost_manifest_is_rebuilt(tmp_path, computed):
    first, path = experiment().run(tmp_path), tmp_path / "experiment.json"
    computed.clear()
    for damage in lambda: path.write_bytes(path.read_bytes()[:200]), path.unlink:
        damage()
        with pytest.raises(ValueError, match=r"experiment\.json .*run the sweep again"):
            load_report(tmp_path)
        with pytest.warns(UserWarning, match="rebuilt"):
            assert_same(arrays(experiment().run(tmp_path)), arrays(first))
    assert not computed


def stateless(report):
    return [dataclasses.replace(result, state=None) for result in report.results.values()]


@pytest.mark.slow
def test_damage_gives_the_same_data_or_names_the_file_and_the_remedy(tmp_path):
    first, rng = experiment([1], seeds=2).run(tmp_path), np.random.default_rng(0)
    for path in next(tmp_path.rglob("result.npz")), tmp_path / "experiment.json":
        sound, refused = path.read_bytes(), 0
        for trial in range(600):
            damaged = bytearray(sound[: rng.integers(len(sound))] if trial % 10 == 0 else sound)
            if trial % 10:  # An archive's directory is at its end.
                place = rng.integers(len(sound) - 700 * (trial % 2) if trial % 2 else 0, len(sound))
                damaged[place] ^= 1 << rng.integers(8)
            path.write_bytes(damaged)
            try:
                with warnings.catch_warnings(action="error"):
                    found = load_report(tmp_path)
            except ValueError as error:
                assert str(path) in str(error) and "again" in str(error)
                refused += 1
            else:
                assert_same(*(stateless(report) for report in (found, first)))
        path.write_bytes(sound)
        assert refused > 200


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"episodes": 600}, r"horizon = \d+, not \d+ \(to go on, set horizon = \d+"),
        ({"seed": 2**32 - 1}, "seed = 0, not 4294967295"),
        ({"engine": "jax"}, "engine = fused, not jax"),
        ({"problems": [{"name": "detour", "label": "p", "slowness": 1}]}, None),
    ],
)
@pytest.mark.slow
def test_other_work_is_computed_beside_the_old_which_is_kept(tmp_path, computed, changes, message):
    first = experiment([1], seeds=3).run(tmp_path / "a")
    before = contents(tmp_path / "a" / "cells")
    with pytest.warns(UserWarning, match=message) if message else contextlib.nullcontext():
        found = experiment([1], seeds=3, **changes).run(tmp_path / "a")
    assert_same(arrays(found), arrays(experiment([1], seeds=3, **changes).run(tmp_path / "b")))
    assert before.items() <= contents(tmp_path / "a" / "cells").items()
    for cell, result in found.results.items():
        stored = jaxssp.load_result(tmp_path / "a" / "cells" / cell.folder / "result.npz")
        assert_same(stored.cost, result.cost)
    computed.clear()
    assert_same(arrays(experiment([1], seeds=3).run(tmp_path / "a")), arrays(first))
    assert not computed


class Killed(BaseException):
    pass


@pytest.mark.filterwarnings("ignore:.*(seeds failed|beside the earlier|is rebuilt)")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_any_sequence_of_edits_and_kills_equals_a_fresh_run(tmp_path, monkeypatch, seed):
    rng, replace, unlink = random.Random(seed), Path.replace, Path.unlink
    edits = {
        "seeds": [1, 3, 6, 9],
        "episodes": [10, 25, 40],
        "max_steps": [None, 30, 60],
        "seed": [0, 0, 1],
        "keep_state": [True, True, False],
        "tile_width": [4, 4, 2],
        "agents": [[{**FIXED[0], "bonus_scale": grid}] for grid in ([1], [0.5, 1], [0.5])],
    }
    fields, writes_left = {"agents": FIXED, "episodes": 10, "checkpoint_seconds": 0}, math.inf

    def until_killed(change):
        def changing(*arguments, **options):
            nonlocal writes_left
            if (writes_left := writes_left - 1) < 0:
                raise Killed
            return change(*arguments, **options)

        return changing

    monkeypatch.setattr(_tiles, "_CHUNK_SECONDS", 0)
    monkeypatch.setattr(Path, "replace", until_killed(replace))
    monkeypatch.setattr(Path, "unlink", until_killed(unlink))
    last, kills = None, 0
    for turn in range(16):
        fields |= {name: rng.choice(edits[name]) for name in rng.sample(sorted(edits), 2)}
        writes_left = rng.choice([rng.randrange(40), math.inf])
        try:
            last = experiment(**fields).run(tmp_path / "edited")
        except Killed:
            writes_left, kills = math.inf, kills + 1
            if last is not None:
                with warnings.catch_warnings(action="ignore"):
                    assert load_report(tmp_path / "edited").results
        else:
            writes_left = math.inf
            fresh = experiment(**fields | {"checkpoint_seconds": 60}).run(tmp_path / str(turn))
            assert_same(arrays(last), arrays(fresh))
    assert 0 < kills < 16


@pytest.mark.slow
def test_planning_looks_at_each_stored_cell_once(tmp_path, monkeypatch):
    experiment(np.arange(1, 13), seeds=1).run(tmp_path)
    keys, digest = [], _manifest.digest
    monkeypatch.setattr(_manifest, "digest", lambda x: keys.append("agent" in x) or digest(x))
    reads, read = [], _store.read
    monkeypatch.setattr(_store, "read", lambda path: reads.append(path) or read(path))
    experiment(np.arange(1, 25), seeds=1).run(tmp_path)
    assert len(reads) == len(set(reads)) == 24 and sum(keys) <= 4 * 24


@pytest.mark.slow
def test_results_give_their_states_and_a_sweep_goes_on_from_them(tmp_path, env):
    learners = [{"name": "lsvi-ucb", "horizon": [60, 200]}]
    for seeds, episodes in (6, 50), (9, 50), (9, 80), (7, 50):
        experiment(agents=learners, seeds=seeds, episodes=episodes).run(tmp_path)
    result, agent = (
        next(iter(load_report(tmp_path).results.values())),
        agents.make("lsvi-ucb", env, horizon=60),
    )
    swept = jaxssp.sweep(env, agent, 7, 50, keep_state=True)
    for seed in 0, 6:
        memories = (each.take(seed).agent_state for each in (result, swept))
        assert_same(*(agent.q_values(env.space, memory, 2) for memory in memories))
    assert_same(result.take([5, 1]).state.totals, swept.take([5, 1]).state.totals)
    longer = jaxssp.sweep(env, agent, 8, 90, resume=result)
    assert_same(longer.cost, jaxssp.sweep(env, agent, 8, 90).cost)

    for path in tmp_path.rglob("state-4-*"):
        path.unlink()
    result = next(iter(load_report(tmp_path).results.values()))
    assert result.take(3).state.episodes == 50
    with pytest.raises(ValueError, match="keep their state files"):
        _ = result.agent_state


@pytest.mark.slow
def test_results_of_different_problems_can_be_stacked_and_saved_to_go_on(tmp_path):
    problems = [{"name": "chain", "length": [3, 4]}]
    results = list(Experiment(problems, ["uniform"], 2, 5).run(tmp_path).results.values())
    assert jax.tree.map(lambda *x: np.stack(x), *results).cost.shape == (2, 2, 5)
    results[0].save(tmp_path / "a.npz")
    env, saved = envs.chain(length=3), jaxssp.load_result(tmp_path / "a.npz")
    assert_same(jaxssp.sweep(env, agents.uniform(), 2, 9, resume=saved).cost[:, :5], saved.cost)


@pytest.mark.slow
def test_an_agents_own_number_of_episodes_sets_cells_apart(tmp_path):
    family = [{"name": "detour", "per_seed": True}]
    learner = {"name": "lsvi-ucb", "num_episodes": [1000, 1001]}
    report = experiment(problems=family, agents=[learner], seeds=1).run(tmp_path)
    assert len({result.settings["seed_0_horizon"] for result in report.results.values()}) == 1
    assert len({cell.folder for cell in report.results}) == 2
