import dataclasses

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, plot
from jaxssp.experiment import Experiment


@pytest.fixture(scope="module")
def result(env):
    return jaxssp.sweep(env, agents.uniform(), 4, 50)


@pytest.mark.parametrize("label", ["a", "lsvi-ucb bonus_scale=0.25 replan=doubling"])
@pytest.mark.parametrize("kind", ["curves", "finals"])
def test_in_one_column_nothing_is_cut_or_covered(result, kind, label):
    figure = Figure((3.25, 2.4))
    ax, lines = figure.subplots(), {f"{label} {n}": result for n in range(3)}
    if kind == "curves":
        plot.regret(lines, ax)
    else:
        plot.final_regret({name: {1: r, 16: r} for name, r in lines.items()}, ax).set_xlabel("x")
    FigureCanvasAgg(figure).draw()
    whole, legend = figure.get_tightbbox(), ax.get_legend().get_window_extent()
    assert whole.x0 >= 0 and whole.y0 >= 0 and whole.x1 <= 3.25 and whole.y1 <= 2.4
    assert not legend.overlaps(ax.bbox) and not legend.overlaps(ax.xaxis.label.get_window_extent())
    assert len({line.get_linestyle() for line in ax.lines} - {"None"}) == 3


def test_the_legend_is_the_callers_but_tells_of_failures(result):
    failed = dataclasses.replace(result, status=np.array([0, 1, 0, 0]))
    legend = plot.regret({"a": failed}, Figure().subplots(), legend=["Ours"]).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["Ours (1 of 4 seeds failed)"]
    legend = plot.regret({"a": result}, Figure().subplots(), legend=["Ours"]).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["Ours"]


@pytest.mark.slow
def test_a_report_has_embedded_fonts_readable_names_and_inert_latex(tmp_path):
    learner = {"name": "uniform", "label": r"[a]_b & 5% \input{x}"}
    report = Experiment([{"name": "detour", "slowness": 1.5}], [learner], 4, 50).run(tmp_path)
    report.write(tmp_path)
    files = {path.name: path.read_bytes() for path in (tmp_path / "plots").iterdir()}
    name = "compare-detour-slowness-1p5"
    assert set(files) == {f"{name}.{ending}" for ending in ("png", "pdf", "svg")}
    assert b"/FontFile2" in files[f"{name}.pdf"] and b"/Type3" not in files[f"{name}.pdf"]
    assert b"<text" not in files[f"{name}.svg"]
    (row,) = report.best()
    cells = (tmp_path / "table.tex").read_text().splitlines()[4].split(" & ")
    assert cells[1] == r"{[}a]\_b \& 5\% \textbackslash{}input\{x\}"
    low, high = (float(x.strip("[]$ ")) for x in cells[4].split(","))
    assert (low, high) == pytest.approx((row["low"], row["high"]), abs=(high - low) / 15)
