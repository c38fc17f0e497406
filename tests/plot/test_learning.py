"""Learning curves and rankings, on results whose answers are known by hand."""

import dataclasses
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs, plot
from jaxssp._cli import main
from jaxssp.experiment import Cell, Report


def result(cost, steps=None):
    """Two seeds at episodes 1, 3 and 4."""
    counts, zeros = np.array(steps or [[1, 3, 4]] * 2), np.zeros(2, int)
    return jaxssp.Result(
        np.array([1, 3, 4]), np.array(cost, float), None, None, zeros, counts[:, -1], zeros, {},
        None, None, {"agent": "$a"}, counts,
    )  # fmt: skip


RUN = result([[10, 18, 20], [6, 14, 22]], [[4, 8, 10], [8, 14, 16]])


@pytest.fixture
def ax():
    return Figure().subplots()


def lines(ax):
    ax.figure.savefig(os.devnull, format="png")
    return [line.get_xydata().T.tolist() for line in ax.lines]


def test_the_mean_and_the_worst_seed_against_episodes(ax):
    assert lines(plot.learning(RUN, ax)) == [[[1, 3, 4], [8, 4, 5]], [[1, 3, 4], [6, 4, 8]]]
    assert "(2 seeds)" in ax.get_legend().get_texts()[0].get_text()
    assert RUN.per_episode("length").tolist() == [[4, 2, 2], [8, 3, 2]]


def test_against_steps_each_seed_counts_with_the_episodes_that_it_is_in(ax):
    # At step 6 the seeds are in their second and first stretches, and at 10 in their last two.
    assert lines(plot.learning(RUN, ax, against="steps", worst=False)) == [[[6, 10], [5, 3]]]


def test_a_probe_has_a_marked_gap_where_a_seed_is_infinite(ax):
    probes = {
        "value": np.array([[np.inf, 4, 2], [9, 6, 4]]),
        "wide": np.zeros((2, 3, 2)),
    }
    probed = dataclasses.replace(RUN, probes=probes)
    mean, crosses = lines(plot.probe(probed, ax))
    np.testing.assert_array_equal(mean[1], [np.nan, 5, 3])
    assert crosses[0] == [1] and "not finite" in ax.get_ylabel()
    # By step 8 they have passed two points and one. At step 10, the first ends.
    by_steps = plot.probe(probed, Figure().subplots(), against="steps")
    assert lines(by_steps)[0] == [[8, 10], [6.5, 5.5]]
    with pytest.raises(ValueError, match="no probe"):
        plot.probe(RUN, ax)


def test_an_older_file_has_learning_curves_but_none_against_steps(ax):
    stored = jaxssp.load_result(Path(__file__).parents[1] / "stored/version-2.npz")
    np.testing.assert_array_equal(stored.step_counts[:, -1], stored.steps)
    assert (stored.step_counts[:, :-1] == -1).all()
    assert np.sum(lines(plot.learning(stored, ax))[0][1]) == pytest.approx(
        stored.cost[:, -1].mean()
    )
    for options in {"against": "steps"}, {"curve": "length"}:
        with pytest.raises(ValueError, match="before steps were recorded"):
            plot.learning(stored, ax, **options)


def test_a_report_ranks_by_the_total_or_by_the_last_quarter():
    quick, thorough = (Cell("p", {}, "a", {"care": care}) for care in (1, 2))
    results = {quick: result([[5, 15, 20]] * 2), thorough: result([[20, 29, 30]] * 2)}
    report = Report(results)
    assert list(report.chosen()) == [quick] and report.table()[0]["mean"] == 20
    final = report.ranked_by("final")
    assert list(final.chosen()) == [thorough]
    assert [row["mean"] for row in final.table()] == [5, 1]
    assert final.table()[0]["measure"] == "cost per episode, last 1"
    with pytest.raises(ValueError, match="rank_by"):
        report.ranked_by("best")


@pytest.mark.slow
def test_a_plane_through_four_coordinates(ax):
    env = envs.with_features(envs.acrobot(), lambda state: state)
    memory = agents.sarsa().init(env.space)
    weights = np.tile(np.float32([0, 0, 1, 2]), 3)  # Q is the upper velocity, and twice the lower.
    memory = dataclasses.replace(memory, values=dataclasses.replace(memory.values, weights=weights))
    policy = agents.sarsa().frozen(env.space, memory)
    plot.values(env, ax, agent=policy, plane=(2, 0), through=[0, 0, 0, 10])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("upper velocity", "upper angle")
    speeds = 4 * np.pi * (2 * (np.arange(64) + 0.5) / 64 - 1)
    np.testing.assert_allclose(ax.images[-1].get_array()[32], speeds + 20, rtol=1e-5)
    for options in {"plane": (1, 1)}, {"plane": (0, 4)}, {"through": [0, 0]}:
        with pytest.raises(ValueError, match=next(iter(options))):
            plot.policy(env, ax, agent=policy, **options)


def test_a_plane_through_a_racetrack_holds_the_cars_of_one_velocity(ax):
    env = envs.racetrack()
    image = plot.values(env, ax, through=[0, 0, 0, 1]).images[-1].get_array()
    moving = (env.coordinates[:, 2:] == [0, 1]).all(axis=1)
    rows, columns = (env.coordinates[moving, :2] - 1).T
    np.testing.assert_allclose(image[rows, columns], jaxssp.solve(env).values[moving])
    assert image.count() == moving.sum()


@pytest.mark.slow
def test_the_commands_draw_learning_curves_where_the_optimum_is_unknown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = "run --env puddle-world --agent sarsa --seeds 2 --episodes 6 --out a --features tiles"
    assert main([*run.split(), "--env-options", "side=4", "--probe", "policy_value"]) == 0
    assert {path.stem for path in tmp_path.glob("a/*.png")} == {"learning", "regret", "probe"}
    assert jaxssp.load_result("a/result.npz").settings["dim"] == 4 * 8 * 25
    for flags, label in (
        ("", "of an episode"),
        ("--curve cost", "<!-- cost"),
        ("--kind probe", "probe"),
    ):
        assert main(["plot", "a", "--out", "a.svg", *flags.split()]) == 0
        assert label in Path("a.svg").read_text()
    assert jax.tree.leaves(jaxssp.load_result("a/result.npz").probes)[0].shape == (2, 6)
