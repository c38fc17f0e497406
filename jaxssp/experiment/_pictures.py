"""A report's pictures: agents side by side, and their results against each swept setting."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxssp import plot
from jaxssp._rollout._result import Result
from jaxssp.experiment._cell import Cell, file_name, readable_name, titled
from jaxssp.plot._canvas import COLUMN, saved_axes
from jaxssp.plot._layout import set_title
from jaxssp.plot._learning import numbers_of

_LEGEND_ROW = 0.14  # Inches.


Picture = tuple[str, str, str]
"""A picture's kind, its title, and the swept setting or probe entry that it shows, or ""."""


def extra_kinds(results: dict[Cell, Result]) -> list[Picture]:
    """The further pictures: learning curves if the optimum is unknown, and scalar probe entries."""
    found: list[Picture] = []
    for cell, result in results.items():
        if result.pseudo_regret is None:
            found.append(("learning", cell.problem_title, ""))
        found += [("probe", cell.problem_title, name) for name in numbers_of(result)]
    return list(dict.fromkeys(found))


def file_names(cells: list[Cell], extras: Sequence[Picture] = ()) -> list[str]:
    """The paths of these cells' pictures, relative to the report's folder."""
    stems = _stems(cells, extras).values()
    return [f"{stem}.{ending}" for stem in stems for ending in ("png", "pdf", "svg")]


def _stems(cells: list[Cell], extras: Sequence[Picture]) -> dict[Picture, str]:
    """Map each picture to its path without an extension. A name that is taken gets a hash."""
    pictures = [("compare", cell.problem_title, "") for cell in cells]
    pictures += [("sweep", title, setting) for title, setting in _sweeps(cells)]
    stems, taken = {}, set[str]()
    for kind, title, shown in dict.fromkeys([*pictures, *extras]):
        text = " ".join(filter(None, (kind, shown, title)))
        name = readable_name(text)
        if name.lower() in taken:
            name = file_name(text, [text, len(taken)])
        taken.add(name.lower())
        stems[kind, title, shown] = f"plots/{name}"
    return stems


def draw_all(
    results: dict[Cell, Result], chosen: dict[Cell, slice], rank_by: str, folder: Path
) -> None:
    """Draw every picture. `chosen` maps each agent's best cell to the seeds to show."""
    by_problem: dict[str, dict[str, Any]] = {}
    for cell, seeds in chosen.items():
        curves = by_problem.setdefault(cell.problem_title, {})
        label, shown = cell.agent_title, results[cell].take(seeds)
        if hidden := np.count_nonzero(results[cell].status) - np.count_nonzero(shown.status):
            label += f", chosen on other seeds, of which {hidden:,} failed"
        curves[label] = shown
    sweeps = _sweeps(list(results))

    def draw(kind: str, title: str, name: str, ax: Any) -> None:
        if kind == "sweep":
            lines = {
                label: {x: results[cell] for x, cell in line.items()}
                for label, line in sweeps[title, name].items()
            }
            plot.final_regret(lines, ax, rank_by=rank_by).set_xlabel(name, parse_math=False)
        elif kind == "probe":
            have_it = {k: r for k, r in by_problem[title].items() if name in numbers_of(r)}
            plot.probe(have_it, ax, name=name)
        else:
            (plot.regret if kind == "compare" else plot.learning)(by_problem[title], ax)
        set_title(ax, title)

    for (kind, title, name), stem in _stems(list(results), extra_kinds(results)).items():
        count = len(sweeps[title, name] if kind == "sweep" else by_problem[title])
        paper = COLUMN[0], COLUMN[1] + _LEGEND_ROW * max(count - 4, 0)
        for endings, size in (["png"], None), (["pdf", "svg"], paper):
            with saved_axes(*(folder / f"{stem}.{ending}" for ending in endings), size=size) as ax:
                draw(kind, title, name, ax)


def _sweeps(cells: list[Cell]) -> dict[tuple[str, str], dict[str, dict[float, Cell]]]:
    """Find the numeric settings that were swept, as {(title, setting): {line: {value: cell}}}.

    The cells of one line differ in that setting alone.
    """
    pictures: dict[tuple[str, str], dict[str, dict[float, Cell]]] = {}
    for cell in cells:
        for of_problem, options in (True, cell.problem_options), (False, cell.agent_options):
            for name, value in options.items():
                if isinstance(value, bool) or not isinstance(value, int | float):
                    continue
                rest = {other: v for other, v in options.items() if other != name}
                title = titled(cell.problem, rest) if of_problem else cell.problem_title
                label = cell.agent_title if of_problem else titled(cell.agent, rest)
                pictures.setdefault((title, name), {}).setdefault(label, {})[value] = cell
    return {key: lines for key, lines in pictures.items() if max(map(len, lines.values())) > 1}
