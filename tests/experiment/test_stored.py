"""Files in each released format still open. Add to `stored/`, and never rewrite what is there."""

import dataclasses
import shutil
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from experiments import arrays, contents
from older_states import cube
from oracles import assert_same

import jaxssp
from jaxssp import agents, envs
from jaxssp.agents._catalog import REVISIONS
from jaxssp.experiment import Experiment, load_report

STORED = Path(__file__).parents[1] / "stored"
RESULT = "cells/detour-lsvi-ucb-0d0dece91f/result.npz"
FINISHED = sorted(
    {path.parents[2].name for path in STORED.glob("*/cells/*/result.npz")} - {"version-3-sides"}
)


def copy_of(name, tmp_path, **changes):
    plan = dataclasses.replace(Experiment.load(STORED / f"{name}.toml"), **changes)
    return plan, shutil.copytree(STORED / name, tmp_path / name)


def test_a_version_1_result_opens_whole():
    path = STORED / "version-1" / RESULT
    result, raw = jaxssp.load_result(path), np.load(path)
    for name in "episodes", "cost", "regret", "pseudo_regret", "status", "steps", "plans":
        np.testing.assert_array_equal(getattr(result, name), raw[name])
    assert list(result.diagnostics) == ["missed_intervals"]
    assert result.settings["horizon"] == 50


def test_a_version_3_result_opens_with_its_steps_probes_and_policies(env):
    result = jaxssp.load_result(STORED / "version-3.npz")
    assert_same(result.step_counts[:, -1], result.steps)
    assert_same(result.probes["steps"], result.step_counts)
    values, policies = result.take(1).probes["best"]
    last = jax.tree.map(lambda x: x[-1], policies)
    assert values[-1] == pytest.approx(jaxssp.evaluate(env, last)[0], rel=1e-5)


def test_a_version_4_result_opens_with_policies_that_know_their_features(env):
    result = jaxssp.load_result(STORED / "version-4.npz")
    values, policies = result.take(1).probes
    last = jax.tree.map(lambda x: x[-1], policies)
    assert values[-1] == pytest.approx(jaxssp.evaluate(env, last)[0], rel=1e-5)
    with pytest.raises(ValueError, match="other values"):
        jaxssp.evaluate(envs.detour(1), last)


@pytest.mark.slow
def test_cells_that_version_3_took_for_one_are_computed_again_and_no_others(tmp_path, computed):
    plan, folder = copy_of("version-3-sides", tmp_path)
    with pytest.warns(UserWarning, match="may hold another problem's numbers") as said:
        before = [result.cost for result in load_report(folder).results.values()]
    assert len(said) == 2 and (before[0] == before[1]).all()
    with pytest.warns(UserWarning, match="computed again"):
        after = [result.cost for result in plan.run(folder).results.values()]
    assert computed == [0, 1, 0, 1]
    assert_same(after[2], before[2])
    fresh = plan.run(tmp_path / "fresh").results.values()
    assert_same(after[:2], [result.cost for result in fresh][:2])
    longer = dataclasses.replace(plan, seeds=4).run(folder)
    assert [len(result.state.steps) for result in longer.results.values()] == [4, 4, 4]


@pytest.mark.slow
def test_a_result_of_version_3_on_functions_is_resumed_only_if_asked():
    stored, env = (
        jaxssp.load_result(STORED / "version-3-five-tilings.npz"),
        cube(displacement=[1, 3, 5]),
    )
    with pytest.raises(ValueError, match="another problem"):
        jaxssp.sweep(cube(), agents.sarsa(), 1, 40, resume=stored, assume_unchanged=True)
    with pytest.raises(ValueError, match=r"other library versions.*assume_unchanged=True"):
        jaxssp.sweep(env, agents.sarsa(), 1, 40, resume=stored)
    longer = jaxssp.sweep(env, agents.sarsa(), 1, 40, resume=stored, assume_unchanged=True)
    assert longer.cost[0, 0] == stored.cost[0, 0] < longer.cost[0, -1]


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_report_opens_whole_and_its_sweep_computes_nothing(name, tmp_path, computed):
    plan, folder = copy_of(name, tmp_path)
    report = load_report(folder)
    assert len(report.results) == len(list(folder.glob("cells/*")))
    for cell, result in report.results.items():
        for field, array in np.load(folder / "cells" / cell.folder / "result.npz").items():
            if field.startswith("diagnostics/"):
                assert_same(result.diagnostics[field.partition("/")[2]], array)
            elif field == "probes/0":
                assert_same(result.probes, array)
            elif field not in ("settings", "format_version", "probe_layout"):
                assert_same(getattr(result, field), array)
    with warnings.catch_warnings(record=True, action="always") as said:
        assert_same(arrays(plan.run(folder)), arrays(report))
    older = [
        r
        for r in report.results.values()
        if r.settings["revision"] < REVISIONS[r.settings["agent"]]
    ]
    assert len(said) == len(older) and all("as revision" in str(w.message) for w in said)
    assert_same(arrays(load_report(folder)), arrays(report))
    assert not computed


@pytest.mark.parametrize(
    "name, changes",
    [
        ("version-1", {"seeds": 5}),
        ("version-1-running", {}),
        ("version-1-units", {"episodes": 40}),
        ("version-1-horizon-free", {"seeds": 16}),
        ("version-2", {"episodes": 24}),
        ("version-2-running", {}),
    ],
)
@pytest.mark.slow
def test_a_cell_of_an_older_revision_that_must_go_on_is_computed_again_beside_it(
    name, changes, tmp_path
):
    plan, folder = copy_of(name, tmp_path, **changes)
    before = contents(folder / "cells")
    with pytest.warns(UserWarning, match="computed again, beside .* revision [01]"):
        found = plan.run(folder)
    assert_same(arrays(found), arrays(plan.run(tmp_path / "fresh")))
    assert before.items() < contents(folder / "cells").items()


@pytest.mark.slow
def test_a_version_1_cell_is_not_taken_for_another_problem_of_its_label(tmp_path):
    problems = [{"name": "random-linear", "label": "detour"}]
    plan, folder = copy_of("version-1", tmp_path, problems=problems)
    with pytest.warns(UserWarning, match="computed again"):
        (result,) = plan.run(folder).results.values()
    assert result.settings["num_states"] == 32


@pytest.mark.slow
def test_a_new_revision_never_adds_to_an_older_cell(tmp_path, monkeypatch, computed):
    plan, folder = copy_of("version-3", tmp_path, seeds=3)
    monkeypatch.setitem(REVISIONS, "uniform", 99)
    with pytest.warns(UserWarning, match="uniform on detour is computed again.* revision 1"):
        report = plan.run(folder)
    assert [r.settings["revision"] for r in report.results.values()] == [1, 99]
    assert sorted(computed) == [0, 1, 2, 2]


@pytest.mark.parametrize("name", ["version-2-agents", "version-3"])
@pytest.mark.filterwarnings("ignore:(lsvi-adaptive|horizon-free) .* computed again")
@pytest.mark.slow
def test_stored_states_give_policies_and_go_on(name, env, tmp_path, played):
    plan, folder = copy_of(name, tmp_path, episodes=24)
    before = load_report(folder).results
    for cell, result in before.items():
        agent = agents.make(cell.agent, env, plan.episodes, **cell.agent_options)
        assert len(agent.policy(env.space, result.take(1).agent_state)) == 6
    (folder / "experiment.json").unlink()
    with pytest.warns(UserWarning, match="rebuilt"):
        after = plan.run(folder).results
    current = [
        cell for cell in before if before[cell].settings["revision"] == REVISIONS[cell.agent]
    ]
    for cell in current:
        assert_same(after[cell].cost[:, :12], before[cell].cost)
        assert not after[cell].status.any()
    assert played.count([12, 12]) == len(current) >= len(before) - 2


@pytest.mark.slow
def test_version_2_checkpoints_go_on(tmp_path, played):
    plan, folder = copy_of("version-2-running-ucb", tmp_path)
    stored = {path.parent.name: dict(np.load(path)) for path in folder.rglob("running-*")}
    with warnings.catch_warnings(action="error"):
        report = plan.run(folder)
    assert sorted(played) == sorted(a[".state.episodes"].tolist() for a in stored.values())
    for cell, result in report.results.items():
        costs = stored[cell.folder][".curves"][..., 0]
        assert 0 < np.isfinite(costs).mean() < 1 and not result.status.any()
        assert_same(result.cost[np.isfinite(costs)], costs[np.isfinite(costs)])
    assert not list(folder.rglob("running-*"))


def test_a_version_2_result_gives_the_policy_that_its_folder_does(env):
    (before,) = load_report(STORED / "version-2").results.values()
    results = jaxssp.load_result(STORED / "version-2.npz"), before
    policy = jax.jit(lambda memory: agents.lsvi_adaptive().policy(env.space, memory))
    assert_same(*(policy(result.take(0).agent_state) for result in results))


@pytest.mark.parametrize("name", ["version-1", "version-2-agents"])
def test_regret_against_another_optimum_is_neither_reported_nor_added_to(name, env, tmp_path):
    changes = {"agents": ["uniform"]} if name == "version-2-agents" else {}
    plan, folder = copy_of(name, tmp_path, **changes)
    (path,) = folder.glob("cells/*uniform*/result.npz" if changes else "cells/*/result.npz")
    stored = dict(np.load(path))
    np.savez(path, **stored | {"regret": stored["regret"] - 0.01 * stored["episodes"]})
    with pytest.warns(UserWarning, match="computed again.*(another optimum|revision 0)"):
        (result,) = plan.run(folder).results.values()
    best = jaxssp.solve(env).initial_value
    np.testing.assert_allclose(result.cost[0] - result.regret[0], best * result.episodes, 1e-5)


def test_a_result_with_another_optimum_is_not_resumed(env):
    (path,) = STORED.glob("version-3/cells/*uniform*/state-*.npz")
    stored = jaxssp.load_result(path)
    stored.settings["num_seeds"] = 2
    stored.state.totals.value[:, 1] -= 0.2
    with pytest.raises(ValueError, match="another optimum"):
        jaxssp.sweep(env, agents.uniform(), 2, 40, resume=stored)
