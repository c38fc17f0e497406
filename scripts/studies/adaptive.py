"""Does `lsvi-adaptive` learn small problems at its defaults, also in its worst seed?"""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxssp
from jaxssp import envs
from studies import tools
from studies.tools import Budget, Finding


def from_gymnasium(name: str, **options: Any) -> envs.Env:
    import gymnasium

    return envs.from_gymnasium(gymnasium.make(name), **options)


# Each problem, its episodes and its seeds.
PROBLEMS: dict[str, tuple[Callable[[], envs.Env], int, int]] = {
    "detour": (envs.detour, 1000, 32),
    "detour, slowness 64": (lambda: envs.detour(slowness=64), 600, 32),
    "lower-bound": (envs.lower_bound, 4000, 32),
    "grid-3x4": (envs.grid_3x4, 1000, 32),
    "Taxi at unit cost": (lambda: from_gymnasium("Taxi-v4", cost=1.0), 1000, 4),
    "gridworld": (envs.gridworld, 500, 32),
    "chain": (envs.chain, 500, 32),
    "random-mdp": (envs.random_mdp, 1000, 32),
    "navigation": (envs.navigation, 1000, 8),
}
AGENTS: dict[str, Any] = {"lsvi-adaptive": {}, "lsvi-ucb": {"replan": "doubling"}, "sarsa": {}}
TAILS: dict[str, tuple[str, dict[str, Any]]] = {
    "lsvi-adaptive, noise_factor 0.5": ("lsvi-adaptive", {"noise_factor": 0.5}),
    "lsvi-adaptive": ("lsvi-adaptive", {}),
    "lsvi-weighted": ("lsvi-weighted", {}),
}
TAIL_SEEDS, GRIDWORLD_SEEDS = 512, 4096


def study(figure: Figure, budget: Budget) -> list[Finding]:
    figure.set_size_inches(6.5, 4.8)
    findings = []
    for label in budget.values(list(PROBLEMS), 1):
        build, episodes, seeds = PROBLEMS[label]
        env, some = build(), budget.with_seeds(seeds)
        for name, options in AGENTS.items():
            (finals,) = tools.regret(env, name, [budget.episodes(episodes)], some, **options)
            findings.append(tools.with_worst(f"{label}, K = {episodes:,}, `{name}`", finals))
    many = budget.with_seeds(GRIDWORLD_SEEDS)
    (finals,) = tools.regret(envs.gridworld(), "lsvi-adaptive", [budget.episodes(500)], many)
    note = f"median {np.median(finals):,.0f}; {np.sum(finals > 4000)} over 4,000; "
    findings.append(tools.with_worst(f"gridworld, {len(finals):,} seeds", finals, note))
    return findings + tails(figure.subplots(), budget.with_seeds(TAIL_SEEDS))


def tails(ax: Axes, budget: Budget) -> list[Finding]:
    """A seed is lost if it plays a wrong action about once an episode, over the second half."""
    env, episodes, findings = envs.lower_bound(3), budget.episodes(32_000), []
    solution = jaxssp.solve(env)
    for label, (name, options) in budget.agents(TAILS):
        half, finals = tools.regret(env, name, [episodes // 2, episodes], budget, **options)
        lost = (finals - half > solution.gap_min * episodes / 2).sum()
        note = f"{lost} of {len(finals)} lost; "
        findings.append(tools.with_worst(f"lower-bound, K = {episodes:,}, {label}", finals, note))
        ax.plot(np.arange(1, len(finals) + 1), np.sort(finals)[::-1], label=label)
    tools.finish(ax, f"lower-bound, K = {episodes:,}", "seeds, from the worst", "pseudo-regret")
    return findings
