"""Does regret grow with T* when B* stays? For `horizon-free`, it should not."""

import numpy as np
from matplotlib.figure import Figure

import jaxssp
from jaxssp import envs
from studies import tools
from studies.tools import Budget, Finding

SLOWNESS = [1, 4, 16, 64]
SCALES = [2.0**n for n in range(0, -10, -1)]
EXPECTED = {"horizon-free": "0", "lsvi-ucb": "at most 0.5", "oafp": "above 0"}


def best_scale(env: envs.Env, name: str, episodes: int, budget: Budget) -> float:
    """The bonus scale of least mean regret on the tuning seeds."""

    def score(scale: float) -> float:
        runs = tools.regret(env, name, [episodes], budget, root=tools.TUNING, bonus_scale=scale)
        return runs.mean()

    return min(budget.values(SCALES), key=score)


def study(figure: Figure, budget: Budget) -> list[Finding]:
    over_t_star, over_time, over_scales = figure.subplots(1, 3)
    episodes = budget.episodes(600)
    points = np.unique(np.geomspace(8, episodes, 15).round().astype(int)).tolist()
    problems = [envs.detour(0, slowness=slowness) for slowness in budget.values(SLOWNESS)]
    t_stars = [jaxssp.solve(env).t_star for env in problems]

    lines = {name: (name, [1.0] * len(problems)) for name in EXPECTED}
    for name in "lsvi-ucb", "oafp":
        scales = [best_scale(env, name, episodes, budget) for env in problems]
        lines[f"{name} tuned"] = name, scales
        tools.draw(over_scales, t_stars, (scales,) * 3, f"{name} tuned")

    findings = []
    for label, (name, scales) in sorted(lines.items()):
        runs = zip(problems, scales, strict=True)
        samples = np.array([tools.regret(p, name, points, budget, bonus_scale=s) for p, s in runs])
        finals = samples[:, -1]
        tools.draw(over_t_star, t_stars, tools.bootstrap(finals), label)
        tools.draw(over_time, points, tools.bootstrap(samples[-1]), label, marker=None)
        slope, last = tools.bootstrap(finals, tools.slope(t_stars)), tools.bootstrap(finals[-1])
        findings.append(Finding(f"Slope in T\\*, `{label}`", EXPECTED[name], *slope))
        findings.append(Finding(f"Regret at T\\* = {t_stars[-1]:.0f}, `{label}`", "", *last))

    controls = np.array([tools.cheapest_regret(env) for env in problems])
    tools.draw_control(over_t_star, t_stars, controls * episodes)
    tools.draw_control(over_time, points, controls[-1] * np.array(points))
    b_stars = [jaxssp.solve(env).b_star for env in problems]
    title = f"K = {episodes:,}, B* from {min(b_stars):.2f} to {max(b_stars):.2f}"
    tools.finish(over_t_star, title, "T*", "pseudo-regret")
    tools.finish(over_time, f"T* = {t_stars[-1]:.0f}", "episodes K", "pseudo-regret")
    tools.finish(over_scales, "What tuning chose", "T*", "bonus_scale")
    return findings[::2] + findings[1::2]
