"""Is any one setting both safe and flat in T*? `horizon-free` should be."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import jaxssp
from jaxssp import envs
from studies import tools
from studies.tools import Budget, Finding

SLOWNESS = [1, 4, 32]
AGENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "horizon-free": ("horizon-free", {}),
    **{
        f"lsvi-ucb × {label}": ("lsvi-ucb", {"bonus_scale": scale, "replan": "doubling"})
        for label, scale in {"1": 1, "1/4": 1 / 4, "1/16": 1 / 16, "1/64": 1 / 64}.items()
    },
    "lsvi-adaptive": ("lsvi-adaptive", {}),
    "lsvi-weighted": ("lsvi-weighted", {}),
}
_BLUES = "#08306b", "#2171b5", "#6baed6", "#b0cfe6"


def study(figure: Figure, budget: Budget) -> list[Finding]:
    means, worsts, easy = figure.subplots(1, 3)
    slowness, long, short = budget.values(SLOWNESS), budget.episodes(4000), budget.episodes(600)
    hard = [envs.lower_bound(0, 3, b_star=1.5, delta=0.25, slowness=s) for s in slowness]
    detours = [envs.detour(0, slowness=s) for s in slowness]
    t_stars, detour_t_stars = ([jaxssp.solve(env).t_star for env in p] for p in (hard, detours))

    def finals(problems: list[Any], episodes: int, name: str, options: Any) -> np.ndarray:
        """[problems, seeds]"""
        return np.array([tools.regret(p, name, [episodes], budget, **options)[0] for p in problems])

    findings = []
    for (label, agent), colour in zip(AGENTS.items(), [None, *_BLUES, None, None], strict=True):
        samples, on_detour = finals(hard, long, *agent), finals(detours, short, *agent)
        style = {"color": colour} if colour else {}
        tools.draw(means, t_stars, tools.bootstrap(samples), label, **style)
        tools.draw(worsts, t_stars, (samples.max(axis=1),) * 3, label, **style)
        tools.draw(easy, detour_t_stars, tools.bootstrap(on_detour), label, **style)
        places = {f"T\\* = {t_stars[i]:.3g}": seeds for i, seeds in enumerate(samples)}
        for place, seeds in (places | {"detour": on_detour[-1]}).items():
            worst = f"worst seed {seeds.max():,.0f}"
            findings.append(Finding(f"`{label}`, {place}", worst, *tools.bootstrap(seeds)))

    tools.draw_control(means, t_stars, [tools.cheapest_regret(env) * long for env in hard])
    tools.finish(means, f"lower-bound, K = {long:,}: the mean", "T*", "pseudo-regret")
    tools.finish(worsts, "The worst seed", "T*", "pseudo-regret")
    tools.finish(easy, f"detour, K = {short:,}: the mean", "T*", "pseudo-regret")
    for ax, ticks in (means, t_stars), (worsts, t_stars), (easy, detour_t_stars):
        tools.label_ticks(ax, ticks)
    return findings
