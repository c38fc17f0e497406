"""On a fixed problem, does `lsvi-ucb-gap` have regret polylog(K) / gap_min?

The bound needs every plan to be optimistic. The default bonus is about two standard deviations of
the noise on these instances, so now and then a seed drops the best action for good, and its linear
regret takes over the mean. The study doubles the bonus, and draws the default beside it once.
"""

import numpy as np
from matplotlib.figure import Figure

import jaxssp
from jaxssp import envs
from studies import tools
from studies.tools import Budget, Finding

NAME = "lsvi-ucb-gap"
DELTAS = [1 / n for n in (8, 12, 18, 27)]
SCALE = 2.0


def study(figure: Figure, budget: Budget) -> list[Finding]:
    over_time, over_gaps = figure.subplots(1, 2)
    points = [budget.episodes(64_000) // 2**n for n in range(6 if budget.quick else 10, -1, -1)]
    instances = [envs.lower_bound(delta=delta) for delta in budget.values(DELTAS)]

    def regret(env: envs.Env, scale: float = SCALE) -> np.ndarray:
        return tools.regret(env, NAME, points, budget, bonus_scale=scale)

    samples = np.array([regret(env) for env in instances])
    detour = envs.detour(3)
    curves = {
        "detour": regret(detour),
        "lower-bound": samples[1],
        "lower-bound at the default bonus": regret(instances[1], 1.0),
    }

    findings = []
    for label, curve in curves.items():
        tools.draw(over_time, points, tools.bootstrap(curve), label)
        late = tools.bootstrap(curve[-4:], tools.slope(points[-4:]))
        findings.append(Finding(f"Slope from K / 8 to K, {label}", "about 0.1", *late))
    episodes = np.geomspace(points[0], points[-1], 200)
    lowest = min(tools.cheapest_regret(env) for env in (detour, instances[1]))
    tools.draw_control(over_time, episodes, lowest * episodes)
    over_time.set_ylim(0, 1.3 * max(curve[-1].mean() for curve in curves.values()))
    title = f"{NAME}: ln K is a straight line"
    tools.finish(over_time, title, "episodes K", "pseudo-regret", yscale="linear")

    inverse_gaps = [1 / jaxssp.solve(env).gap_min for env in instances]
    finals = samples[:, -1]
    tools.draw(over_gaps, inverse_gaps, tools.bootstrap(finals), NAME)
    controls = [tools.cheapest_regret(env) * points[-1] for env in instances]
    tools.draw_control(over_gaps, inverse_gaps, controls)
    guide = finals[0].mean() * np.array(inverse_gaps) / inverse_gaps[0]
    tools.draw_guide(over_gaps, inverse_gaps, guide, "∝ 1 / gap_min")
    title = f"Lower-bound instances, K = {points[-1]:,}"
    tools.finish(over_gaps, title, "1 / gap_min", "pseudo-regret")
    tools.label_ticks(over_gaps, inverse_gaps)
    slope = tools.bootstrap(finals, tools.slope(inverse_gaps))
    return [*findings, Finding("Slope in 1 / gap_min", "1", *slope)]
