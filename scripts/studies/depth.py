"""Do the rates in K, S and T* hold where values must travel? The problem is `hidden-chain`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxssp
from jaxssp import envs
from studies import tools
from studies.tools import Budget, Finding

Agents = Mapping[str, dict[str, Any]]

LINEAR: Agents = {
    "lsvi-ucb": {"replan": "doubling"},
    "lsvi-weighted": {},
    "lsvi-adaptive": {},
    "horizon-free": {},
}
SEEDS, EPISODES = 16, 1000
SHORT = 4  # The levels where S or T* varies: each size is compiled anew.
STATES, SLOWNESS = [8, 32, 128], [1, 4, 16]


def study(figure: Figure, budget: Budget) -> list[Finding]:
    over_time, over_states, over_t_star = figure.subplots(1, 3)
    budget = budget.with_seeds(SEEDS)
    return [
        *against_episodes(over_time, budget),
        *against_states(over_states, budget),
        *against_t_star(over_t_star, budget),
    ]


def against_episodes(ax: Axes, budget: Budget) -> list[Finding]:
    env, findings = envs.hidden_chain(), []
    points = [budget.episodes(4000) // 2**n for n in range(6, -1, -1)]
    for name, options in budget.agents({**LINEAR, "sarsa": {}, "uniform": {}}):
        samples = tools.regret(env, name, points, budget, **options)
        tools.draw(ax, points, tools.bootstrap(samples), name)
        slope = tools.bootstrap(samples[-4:], tools.slope(points[-4:]))
        findings += [
            tools.with_worst(f"Regret at K = {points[-1]:,}, `{name}`", samples[-1]),
            Finding(f"Slope from K / 8 to K, `{name}`", "", *slope),
        ]
    tools.finish(ax, f"8 levels, S = {env.num_states}", "episodes K", "pseudo-regret")
    return findings


def against_states(ax: Axes, budget: Budget) -> list[Finding]:
    states = budget.values(STATES)
    problems = [envs.hidden_chain(length=SHORT, num_states=size) for size in states]
    return _against(ax, "S", states, problems, {**LINEAR, "eb-ssp": {}}, budget)


def against_t_star(ax: Axes, budget: Budget) -> list[Finding]:
    problems = [
        envs.hidden_chain(length=SHORT, num_states=STATES[0], slowness=slowness)
        for slowness in budget.values(SLOWNESS)
    ]
    t_stars = [jaxssp.solve(env).t_star for env in problems]
    with warnings.catch_warnings():  # A fall of two levels gets too rare to draw exactly.
        warnings.filterwarnings("ignore", "this problem has a probability near")
        return _against(ax, "T*", t_stars, problems, LINEAR, budget)


def _against(
    ax: Axes,
    symbol: str,
    values: Sequence[float],
    problems: Sequence[envs.FiniteEnv],
    contenders: Agents,
    budget: Budget,
) -> list[Finding]:
    """The slope of each agent's regret over `problems`, which have these `values` of `symbol`."""
    episodes, findings = budget.episodes(EPISODES), []
    for name, options in budget.agents(contenders):
        samples = tools.finals(problems, name, episodes, budget, **options)
        tools.draw(ax, values, tools.bootstrap(samples), name)
        slope = tools.bootstrap(samples, tools.slope(values))
        means = ", ".join(f"{mean:,.0f}" for mean in samples.mean(axis=1))
        note = f"means {means}; worst seed {samples.max():,.0f}"
        findings.append(Finding(f"Slope in {symbol}, `{name}`".replace("*", "\\*"), note, *slope))
    tools.finish(ax, f"{SHORT} levels, K = {episodes:,}", symbol, "pseudo-regret")
    tools.label_ticks(ax, values)
    return findings
