"""No mean, table, ranking or picture hides a failed seed. The answers are worked out by hand."""

import csv
import dataclasses
import functools
import os

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxssp
from jaxssp import plot
from jaxssp._cli import main
from jaxssp.experiment import Cell, Report, _pictures

NAN = np.nan


def result(cost):
    """Seeds that record each episode, and pay 1 a step. One that ends in NaN was stopped at 30."""
    cost = np.array(cost, float)
    failed = np.isnan(cost[:, -1])
    steps, counts = np.where(failed, 30, cost[:, -1]), np.nan_to_num(cost, nan=-1).astype(int)
    return jaxssp.Result(
        np.arange(1, cost.shape[1] + 1), cost, None, None, failed.astype(int), steps.astype(int),
        np.zeros(len(cost), int), {}, None, None, {"agent": "a"}, counts, cost > 5,
    )  # fmt: skip


SOME = result([[2, 4, 6], [4, 8, 12], [12, NAN, NAN]])
ALL = result([[10, 20, NAN], [20, NAN, NAN]])
NOTHING = result([[NAN] * 3] * 2)


def drawn(draw, *arguments, **options):
    """The axes, and each line's points that are not NaN."""
    ax = draw(*arguments, Figure().subplots(), **options)
    ax.figure.savefig(os.devnull, format="png")
    points = [line.get_xydata().astype(float) for line in ax.lines]
    return ax, [xy[~np.isnan(xy[:, 1])].tolist() for xy in points]


def legend(ax):
    return [" ".join(text.get_text().split()) for text in ax.get_legend().get_texts()]


def test_per_episode_keeps_every_seed_as_far_as_it_got():
    for curve in "cost", "length":
        np.testing.assert_array_equal(SOME.per_episode(curve), [[2] * 3, [4] * 3, [12, NAN, NAN]])
        np.testing.assert_array_equal(ALL.per_episode(curve), [[10, 10, NAN], [20, NAN, NAN]])
    np.testing.assert_array_equal(ALL.take(1).per_episode(), [[20, NAN, NAN]])
    assert "these means leave out the 1 that failed" in SOME.summary().splitlines()[0]


@pytest.mark.parametrize(
    "draw, run, everybody, rest",
    [
        (plot.learning, SOME, [[1, 6]], [[1, 6], [2, 3], [3, 3]]),
        (plot.learning, ALL, [[1, 15]], [[1, 15], [2, 10]]),
        (plot.regret, SOME, [[1, 6]], [[1, 6], [2, 6], [3, 9]]),
        (plot.regret, ALL, [[1, 15]], [[1, 15], [2, 20]]),
        (plot.probe, SOME, [[1, 1 / 3]], [[1, 1 / 3], [2, 0.5], [3, 1]]),
        (plot.probe, ALL, [[1, 1]], [[1, 1], [2, 1]]),
    ],
)
def test_a_mean_is_pale_from_where_it_is_not_everybodys(draw, run, everybody, rest):
    ax, lines = drawn(draw, run)
    assert lines[:2] == [everybody, rest]
    assert ax.lines[0].get_alpha() == 1 and ax.lines[1].get_alpha() < 0.5
    assert [x for x, _ in lines[2]] == ([2] if run is SOME else [2, 3]) and ax.get_xlim()[1] >= 3
    assert legend(ax) == ["a (1 of 3 seeds failed)" if run is SOME else "a (2 of 2 seeds failed)"]
    draw(SOME.take([0, 1]), ax)
    assert "pale" in ax.get_legend().get_title().get_text()


def test_the_worst_seed_is_the_one_that_failed_soonest():
    assert drawn(plot.learning, result([[9, 18, 27], [5, 9, NAN], [1, NAN, NAN]]))[1][-1] == [
        [1, 1]
    ]


def test_against_steps_a_failed_seed_counts_until_its_last_point():
    # By step 15 one seed is in its second episode and one in its first. Both end those at 20.
    assert drawn(plot.learning, ALL, against="steps")[1][0] == [[15, 15], [20, 15]]
    early = result([[4, 8, 12], [8, 16, 24], [6, NAN, NAN]])
    whole, rest, *_ = drawn(plot.learning, early, against="steps")[1]
    assert whole == [[6, 6]] and rest == [[6, 6], [12, 6]]
    # A probe's value holds until the seed stops.
    probed = dataclasses.replace(ALL, probes=ALL.cost**2)
    assert drawn(plot.probe, probed, against="steps")[1] == [[[20, 400], [30, 400]]]


@pytest.mark.parametrize(
    "draw",
    [
        functools.partial(plot.regret, loglog=True),
        functools.partial(plot.learning, curve="length"),
        functools.partial(plot.learning, against="steps"),
        functools.partial(plot.probe, against="steps"),
    ],
)
def test_a_picture_of_no_point_says_so_and_spoils_no_other_line(draw):
    ax, lines = drawn(draw, NOTHING, legend=False)
    assert lines[0] == [] and "no seed reached" in ax.texts[0].get_text()
    assert "2 of 2 seeds failed" in ax.get_ylabel() and "2 of 2" in ax.lines[0].get_label()
    good = SOME.take([0, 1])
    ax, lines = drawn(draw, {"good": good, "bad": NOTHING})
    assert lines[0] == drawn(draw, good)[1][0] and not ax.texts
    limits = ax.get_ylim()
    assert draw(NOTHING, ax).get_ylim() == limits and not ax.texts


def test_a_swept_point_with_failures_stands_apart_with_its_count():
    ax, lines = drawn(plot.final_regret, {"a": {1: SOME.take([0, 1]), 2: SOME, 3: ALL}})
    assert lines[0] == [[1, 9]] and [[2, 9]] in lines
    assert [(text.get_text(), text.xy[0]) for text in ax.texts] == [
        ("1 failed", 2),
        ("2 failed", 3),
    ]
    assert legend(ax) == ["a (3 of 7 seeds failed)"]


def report(**finals):
    """Cells such as a_1, which is agent a with the setting 1."""
    cells = {Cell("p", {}, name[0], {"x": int(name[2])}): f for name, f in finals.items()}
    return Report({cell: result(np.c_[f]) for cell, f in cells.items()})


@pytest.mark.parametrize("rank_by", ["total", "final"])
@pytest.mark.parametrize("seed", range(4))
def test_a_setting_with_a_failure_on_any_seed_is_not_chosen_over_one_without(seed, rank_by):
    cheap = np.where(np.arange(4) == seed, NAN, 1)
    for cells in {"a_1": cheap, "a_2": [9] * 4}, {"a_2": [9] * 4, "a_1": cheap}:
        (row,) = report(**cells).ranked_by(rank_by).best()
        assert (row["agent"], row["mean"], row["failed"]) == ("a x=2", 9, 0)


def test_a_setting_with_no_mean_to_choose_by_loses_a_tie():
    (row,) = report(a_1=[NAN, 1, NAN, 1], a_2=[5, NAN, NAN, 7]).best()
    assert (row["agent"], row["mean"]) == ("a x=2", 7)


def test_a_failed_seed_is_the_worst_and_counts_toward_the_median():
    some, most = report(a_1=[3, 1, NAN, 2, 10], b_1=[NAN, 1, NAN, 2, NAN]).table()
    assert (some["mean"], some["median"], some["worst_seed"], some["failed"]) == (4, 3, 2, 1)
    assert np.isnan([some["worst"], most["median"]]).all()


def test_a_difference_says_who_failed_and_that_one_is_not_the_better():
    rows = report(a_1=[1, 1, NAN, 1], b_1=[5] * 4, c_1=[4] * 4, d_1=[3, 7, 3, 7]).differences()
    assert [row["better"] for row in rows] == ["second"] * 4 + ["", ""]
    assert [rows[0][name] for name in ("mean", "first_failed", "second_failed")] == [-4, 1, 0]


@pytest.mark.slow
def test_failures_among_the_choosing_seeds_are_in_every_file(tmp_path, monkeypatch):
    found = report(a_1=[NAN, 1, 1, 3], a_2=[NAN, NAN, 1, 1], b_1=[5] * 4)
    legends, set_title = [], _pictures.set_title
    monkeypatch.setattr(
        _pictures, "set_title", lambda ax, title: (legends.append(legend(ax)), set_title(ax, title))
    )
    found.write(tmp_path)
    for name in "best", "differences", "cells":
        row = next(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()))
        assert (row["failed"], row["out_of"]) == ("1", "4")
    assert (tmp_path / "table.tex").read_text().splitlines()[4].endswith(r"& 2 & 1 of 4 \\")
    assert len(legends) == 8
    assert all("failed" in first and "failed" not in second for first, second in legends)
    assert found.to_xarray().cost.mean("seed").failed.values.tolist() == [1, 2, 0]


@pytest.mark.slow
def test_the_commands_draw_seeds_that_all_hit_the_step_limit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = "run --env detour --agent uniform --seeds 3 --episodes 100 --max-steps 60 --out a"
    assert main(run.split()) == 1
    stored = jaxssp.load_result("a/result.npz")
    assert drawn(plot.learning, stored)[1][0][0] == pytest.approx([1, stored.cost[:, 0].mean()])
    for flags in "--labels ours", "--kind learning --against steps --loglog":
        assert main(["plot", "a", "--out", "a.svg", *flags.split()]) == 0
        assert "3 of 3 seeds failed" in (tmp_path / "a.svg").read_text()
