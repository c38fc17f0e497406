"""Is a whole run optimistic, for all pairs? The theorems need that, and not just most plans.

The plan in force is probed at the end of every episode.
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs, probes
from studies import tools
from studies.tools import Budget, Finding

EPISODES = 1000
Agents = dict[str, tuple[str, dict[str, Any]]]

SHALLOW: Agents = {
    "lsvi-ucb": ("lsvi-ucb", {}),
    "lsvi-ucb × 2": ("lsvi-ucb", {"bonus_scale": 2.0}),
    "oafp": ("oafp", {}),
    "horizon-free": ("horizon-free", {}),
    "horizon-free × 1/2": ("horizon-free", {"bonus_scale": 0.5}),
    "lsvi-weighted": ("lsvi-weighted", {}),
    "levis": ("levis", {}),
    "lsvi-adaptive": ("lsvi-adaptive", {}),
}
DEEP: Agents = {
    "lsvi-ucb": ("lsvi-ucb", {"replan": "doubling"}),
    "lsvi-weighted": ("lsvi-weighted", {}),
    "lsvi-adaptive": ("lsvi-adaptive", {}),
}
PROBLEMS = {"lower-bound": SHALLOW, "hidden-chain": DEEP}


def summary(at_start: np.ndarray, everywhere: np.ndarray) -> str:
    """In words, from the probe's two verdicts as [seeds, episodes]."""
    return (
        f"{at_start.mean():.2%} of plans optimistic at the start; of {len(at_start)} runs, "
        f"{at_start.all(axis=1).sum()} always there and {everywhere.all(axis=1).sum()} everywhere"
    )


def study(figure: Figure, budget: Budget) -> list[Finding]:
    figure.set_size_inches(11, 4.8)
    episodes, findings = budget.episodes(EPISODES), []
    record = jaxssp.Record(episodes, probe=probes.optimism)
    for place, problem in enumerate(budget.values(list(PROBLEMS), 1)):
        ax, env = figure.add_subplot(1, len(PROBLEMS), place + 1), envs.make(problem)
        for label, (name, options) in budget.agents(PROBLEMS[problem]):
            agent = agents.make(name, env, episodes, **options)
            result = jaxssp.sweep(env, agent, budget.seeds, episodes, record=record, progress=False)
            at_start, everywhere = result.probes["at_start"], result.probes["everywhere"]
            so_far = 100.0 * np.minimum.accumulate(at_start, axis=1).T
            tools.draw(ax, result.episodes, tools.bootstrap(so_far), label, marker=None)
            note, finals = summary(at_start, everywhere), result.pseudo_regret[:, -1]
            findings.append(tools.with_worst(f"Regret, {problem}, `{label}`", finals, f"{note}; "))
        label = "runs that were always optimistic at the start (%)"
        tools.finish(ax, problem, "episodes K", label, yscale="linear")
    return findings
