"""Is any one setting both safe and flat in T*? `horizon-free` should be."""

from typing import Any

from matplotlib.figure import Figure

import jaxssp
from jaxssp import envs
from studies import tools
from studies.tools import Budget, Finding

SLOWNESS = [1, 4, 32]
_BLUES = {"1": "#08306b", "1/4": "#2171b5", "1/16": "#6baed6", "1/64": "#b0cfe6"}
AGENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "horizon-free": ("horizon-free", {}),
    **{
        f"lsvi-ucb × {label}": ("lsvi-ucb", {"bonus_scale": scale, "replan": "doubling"})
        for label, scale in zip(_BLUES, (1, 1 / 4, 1 / 16, 1 / 64), strict=True)
    },
    "lsvi-adaptive": ("lsvi-adaptive", {}),
    "lsvi-weighted": ("lsvi-weighted", {}),
    "levis": ("levis", {}),
    "levis weighted": ("levis", {"weighting": "variance"}),
}
TAIL_SEEDS = 1024


def study(figure: Figure, budget: Budget) -> list[Finding]:
    means, worsts, easy = figure.subplots(1, 3)
    slowness, long, short = budget.values(SLOWNESS), budget.episodes(4000), budget.episodes(600)
    hard = [envs.lower_bound(0, 3, b_star=1.5, delta=0.25, slowness=s) for s in slowness]
    detours = [envs.detour(0, slowness=s) for s in slowness]
    t_stars, detour_t_stars = ([jaxssp.solve(env).t_star for env in p] for p in (hard, detours))

    findings = []
    for label, (name, options) in budget.agents(AGENTS):
        style = {"color": _BLUES[label.split()[-1]]} if name == "lsvi-ucb" else {}
        samples = tools.finals(hard, name, long, budget, **options)
        tools.draw(means, t_stars, tools.bootstrap(samples), label, **style)
        tools.draw(worsts, t_stars, (samples.max(axis=1),) * 3, label, **style)
        for t_star, seeds in zip(t_stars, samples, strict=True):
            findings.append(tools.with_worst(f"`{label}`, T\\* = {t_star:.3g}", seeds))
        if name != "levis":  # `detour` is no mixture.
            samples = tools.finals(detours, name, short, budget, **options)
            tools.draw(easy, detour_t_stars, tools.bootstrap(samples), label, **style)
            findings.append(tools.with_worst(f"`{label}`, detour", samples[-1]))
    tails = tools.finals(hard, "lsvi-weighted", long, budget.with_seeds(TAIL_SEEDS))
    findings.append(tools.with_worst(f"`lsvi-weighted`, all {tails.size:,} runs", tails.ravel()))

    controls = [tools.cheapest_regret(env) * long for env in hard]
    findings.append(Finding("The control, which plays uniformly here", "", max(controls)))
    tools.draw_control(means, t_stars, controls)
    tools.finish(means, f"lower-bound, K = {long:,}: the mean", "T*", "pseudo-regret")
    tools.finish(worsts, "The worst seed", "T*", "pseudo-regret")
    tools.finish(easy, f"detour, K = {short:,}: the mean", "T*", "pseudo-regret")
    for ax, ticks in (means, t_stars), (worsts, t_stars), (easy, detour_t_stars):
        tools.label_ticks(ax, ticks)
    return findings
