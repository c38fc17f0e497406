"""The reduction's analysis needs few intervals to miss the goal. Do they, and at what H?"""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs
from studies import tools
from studies.tools import Budget, Finding

MULTIPLES = [0.25, 0.5, 1, 2, 4, 8]  # H / T*
STOPS = 64


def read(env: envs.Env, agent: agents.Agent, result: jaxssp.Result) -> Any:
    return result.missed_intervals, result.pseudo_regret[-1]


def study(figure: Figure, budget: Budget) -> list[Finding]:
    over_time, over_horizon, regrets = figure.subplots(1, 3)
    env, leg = envs.detour(3, slowness=4), budget.episodes(3200) // STOPS
    points, t_star = leg * np.arange(1, STOPS + 1), jaxssp.solve(env).t_star
    default = agents.make("lsvi-ucb", env, points[-1])
    horizons = [math.ceil(multiple * t_star) for multiple in budget.values(MULTIPLES)]
    horizons.append(default.settings()["horizon"])
    readings = np.array(
        [
            tools.watch(env, default.replace(horizon=horizon), read, STOPS, leg, budget)
            for horizon in horizons
        ]
    )
    missed, regret = readings[:, 0], readings[:, 1, -1]  # [H, stops, seeds], [H, seeds]

    for horizon, samples in zip(horizons, missed, strict=True):
        tools.draw(over_time, points, tools.bootstrap(samples), f"H = {horizon}", marker=None)
    tools.draw(over_horizon, horizons, tools.bootstrap(missed[:, -1]), "lsvi-ucb")
    tools.draw(regrets, horizons, tools.bootstrap(regret), "lsvi-ucb")
    tools.draw_control(regrets, horizons, tools.cheapest_regret(env) * points[-1])
    title, label = f"K = {points[-1]:,}; the last H is the default", "intervals that miss the goal"
    tools.finish(over_time, f"detour, T* = {t_star:.1f}", "episodes K", label, yscale="symlog")
    tools.finish(over_horizon, title, "horizon H", label, yscale="symlog")
    tools.finish(regrets, title, "horizon H", "pseudo-regret")
    for ax in over_time, over_horizon:
        ax.set_ylim(bottom=0)
    for ax in over_horizon, regrets:
        tools.label_ticks(ax, horizons)

    findings = []
    for index in 0, len(horizons) // 2, -1:
        where = f"H = {horizons[index]}" + " (the default)" * (index == -1)
        expected = "near 0" if index == -1 else "linear in K"
        findings += [
            Finding(f"Missed intervals, {where}", expected, *tools.bootstrap(missed[index, -1])),
            Finding(f"Regret, {where}", "", *tools.bootstrap(regret[index])),
        ]
    return findings[::2] + findings[1::2]
