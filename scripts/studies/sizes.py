"""How does regret grow with d, with B*, and with the number of states at a fixed d?"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxssp import envs
from studies import tools
from studies.tools import Budget, Finding

SHARES = [0.4, 0.2, 0.1, 0.05, 0.025]  # Δ B*
DIMS, B_STARS, STATES = [3, 4, 6, 8], [2, 4, 8, 16], [4, 8, 16, 32]
STATE_SEEDS = 32
LINEAR: dict[str, dict[str, Any]] = {
    "lsvi-ucb": {},
    "lsvi-weighted": {},
    "oafp": {},
    "horizon-free": {"replan": "doubling"},
}
TABULAR: dict[str, dict[str, Any]] = {"ucbvi": {"replan": "doubling"}, "eb-ssp": {}, "psrl": {}}


def study(figure: Figure, budget: Budget) -> list[Finding]:
    over_dim, over_b_star, over_states = figure.subplots(1, 3)
    dims, b_stars = budget.values(DIMS), budget.values(B_STARS)
    return [
        worst_case(over_dim, "d", "1 to 1.5", dims, lambda dim: (dim, 3), budget),
        worst_case(over_b_star, "B*", "1 to 1.5", b_stars, lambda b_star: (4, b_star), budget),
        *against_states(over_states, budget.with_seeds(STATE_SEEDS)),
    ]


def worst_case(
    ax: Axes,
    symbol: str,
    expected: str,
    values: Sequence[int],
    shape: Callable[[int], tuple[int, int]],
    budget: Budget,
) -> Finding:
    """LSVI-UCB on the worst lower-bound instance with each (d, B*) = `shape(value)`."""
    episodes, shapes = budget.episodes(4000), [shape(value) for value in values]
    problems = [
        [envs.lower_bound(dim=dim, b_star=b_star, delta=share / b_star) for dim, b_star in shapes]
        for share in budget.values(SHARES)
    ]
    samples = np.array([tools.finals(row, "lsvi-ucb", episodes, budget) for row in problems])
    tools.draw(ax, values, tools.bootstrap(samples, tools.worst), "lsvi-ucb")
    tools.draw_control(ax, values, [tools.cheapest_regret(env) * episodes for env in problems[0]])
    tools.draw_guide(ax, values, np.prod(shapes, axis=1) * episodes**0.5, "d B* √K")
    tools.finish(ax, f"Worst lower-bound instance, K = {episodes:,}", symbol, "pseudo-regret")
    tools.label_ticks(ax, values)
    slope = tools.bootstrap(samples, tools.slope(values, tools.worst))
    return Finding(f"Slope in {symbol}, `lsvi-ucb`".replace("*", "\\*"), expected, *slope)


def against_states(ax: Axes, budget: Budget) -> list[Finding]:
    episodes, states, findings = budget.episodes(4000), budget.values(STATES), []
    problems = [envs.detour(0, num_states) for num_states in states]
    for name, options in budget.agents(LINEAR | TABULAR):
        samples = tools.finals(problems, name, episodes, budget, **options)
        expected = "0" if name in LINEAR else "above 0"
        tools.draw(ax, states, tools.bootstrap(samples), name)
        slope = tools.bootstrap(samples, tools.slope(states))
        findings.append(Finding(f"Slope in S, `{name}`", expected, *slope))
    tools.draw_control(ax, states, [tools.cheapest_regret(env) * episodes for env in problems])
    tools.finish(ax, f"detour, d = 3, K = {episodes:,}", "states S", "pseudo-regret")
    tools.label_ticks(ax, states)
    return findings
