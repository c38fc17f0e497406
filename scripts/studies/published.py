"""Do we get the figures that others have published? Those of plots are read off by eye."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs
from studies import tools
from studies.tools import Budget, Finding

# Jafarnia-Jahromi et al. (2023, Figure 1), on the 3×4 grid: K, the mean, and half of its band.
PSRL = {100: (178, 22), 1000: (345, 32), 3000: (419, 43), 10_000: (548, 131)}
# The same figure at K = 10,000, beside the agent of ours that is nearest to each curve.
RIVALS: dict[str, tuple[str, dict[str, Any], str]] = {
    "`eb-ssp`, theory": ("eb-ssp", {"confidence": "theory"}, "175,297 ± 2,211"),
    "`eb-ssp`, theory, B = 1": ("eb-ssp", {"confidence": "theory", "b_star": 1.0}, ""),
    "`eb-ssp`": ("eb-ssp", {}, "702, tuned"),
    "`ucbvi`": ("ucbvi", {}, "689, for tuned ULCVI"),
}
RIVAL_SEEDS = 16
# Tarbouriech et al. (2020): V* of their grid with a pit, for each cost of a plain step.
PIT_VALUES = {1: 5.3, 0.5: 2.66, 0.1: 0.55, 0.01: 0.07, 0.001: 0.02}


def study(figure: Figure, budget: Budget) -> list[Finding]:
    figure.set_size_inches(11, 4.8)
    on_grid, on_lower_bound = figure.subplots(1, 2)
    return [
        *psrl(on_grid, budget),
        *rivals(budget.with_seeds(RIVAL_SEEDS)),
        *levis(on_lower_bound, budget),
        *pit_values(),
    ]


def psrl(ax: Axes, budget: Budget) -> list[Finding]:
    env, marks = envs.grid_3x4(), budget.values(list(PSRL))
    points = np.union1d(np.geomspace(10, marks[-1], 30).round().astype(int), marks).tolist()
    # The paper's agent knows the costs. Every step costs 1, so a floor of 1 tells ours them all.
    agent = agents.psrl(cost_floor=1.0)
    result = jaxssp.sweep(env, agent, budget.seeds, marks[-1], record=points, progress=False)
    samples = result.pseudo_regret.T
    tools.draw(ax, points, tools.bootstrap(samples), "psrl", marker=None)
    means, bands = zip(*(PSRL[episodes] for episodes in marks), strict=True)
    ax.errorbar(marks, means, bands, fmt="ks", label="published")
    tools.finish(ax, "PSRL-SSP on the 3×4 grid", "episodes K", "regret", yscale="linear")
    return [
        Finding(
            f"`psrl`, K = {k:,}", f"{mean} ± {band}", *tools.bootstrap(samples[points.index(k)])
        )
        for k, mean, band in zip(marks, means, bands, strict=True)
    ]


def rivals(budget: Budget) -> list[Finding]:
    env, episodes, findings = envs.grid_3x4(), budget.episodes(10_000), []
    for label, (name, options, expected) in budget.agents(RIVALS):
        (finals,) = tools.regret(env, name, [episodes], budget, **options)
        findings.append(Finding(f"{label}, K = {episodes:,}", expected, *tools.bootstrap(finals)))
    return findings


def levis(ax: Axes, budget: Budget) -> list[Finding]:
    """The experiment of Min et al. (2022), as recalled: d = 5, B* = 3 and Δ = 1/12."""
    env, findings = envs.lower_bound(), []
    points = np.array([budget.episodes(4000) // 2**n for n in range(6, -1, -1)])
    for confidence in budget.values(["practical", "theory"], 1):
        samples = tools.regret(env, "levis", list(points), budget, confidence=confidence)
        average = samples / points[:, None]
        style = {"ls": ":" if confidence == "theory" else "-"}
        tools.draw(ax, points, tools.bootstrap(average), f"levis, {confidence}", **style)
        slope = tools.bootstrap(average, tools.slope(points))
        findings.append(Finding(f"Slope of R / K, `levis`, {confidence}", "about −0.5", *slope))
    tools.finish(ax, "LEVIS on lower-bound", "episodes K", "pseudo-regret / K")
    return findings


def pit_values() -> list[Finding]:
    findings = []
    for cost, published in PIT_VALUES.items():
        env = envs.gridworld("S...\n.P..\n...G", slip=0.05, costs={"S": cost, ".": cost, "P": 1})
        value = jaxssp.solve(env).initial_value
        findings.append(Finding(f"V\\* at a cost of {cost}", str(published), value))
    return findings
