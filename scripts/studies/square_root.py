"""Does the worst-case regret grow like √K?

On any one problem regret levels off, and on a problem that is made harder as K grows, even uniform
play shows a slope of ½. So this takes the worst of a fixed set of lower-bound instances.
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxssp import envs
from studies import tools
from studies.tools import Budget, Finding

SEEDS = 48
DELTAS = [1 / n for n in (8, 12, 24, 48, 96, 192, 384)]

# For each dimension, the agents by label: name, options, and the slope of the bound.
PANELS: dict[int, dict[str, tuple[str, dict[str, Any], str]]] = {
    5: {
        "lsvi-ucb": ("lsvi-ucb", {}, "0.5"),
        "levis": ("levis", {}, "0.5"),
        "levis weighted": ("levis", {"weighting": "variance"}, "0.5"),
        "lsvi-weighted": ("lsvi-weighted", {}, "no bound"),
        "oafp": ("oafp", {}, "at most 0.83"),
        "uniform": ("uniform", {}, "1"),
    },
    3: {  # These two are slow to plan, and the grid needs d ≤ 3.
        "horizon-free": ("horizon-free", {"replan": "doubling"}, "0.5"),
        "oafp grid": ("oafp", {"solver": "grid", "replan": "doubling"}, "0.5"),
    },
}


def study(figure: Figure, budget: Budget) -> list[Finding]:
    points = [budget.episodes(32_000) // 2**n for n in range(6, -1, -1)]
    budget, findings = budget.with_seeds(SEEDS), []
    for ax, (dim, contenders) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        problems = [envs.lower_bound(dim=dim, delta=delta) for delta in budget.values(DELTAS)]
        for label, (name, options, expected) in budget.agents(contenders):
            samples = np.array([tools.regret(p, name, points, budget, **options) for p in problems])
            tools.draw(ax, points, tools.bootstrap(samples, tools.worst), label)
            slope = tools.bootstrap(samples, tools.slope(points, tools.worst))
            findings.append(Finding(f"Slope in K, `{label}`, d = {dim}", expected, *slope))
        control = max(map(tools.cheapest_regret, problems)) * np.array(points)
        tools.draw_control(ax, points, control)
        tools.draw_guide(ax, points, dim * 3 * np.sqrt(points), "d B* √K")
        title = f"Worst of {len(problems)} lower-bound instances, d = {dim}, B* = 3"
        tools.finish(ax, title, "episodes K", "pseudo-regret")
    return findings
