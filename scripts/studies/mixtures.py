"""Does `levis` learn mixtures that its defaults were not chosen on, beside plain baselines?"""

from typing import Any

from matplotlib.figure import Figure

from jaxssp import envs
from studies import tools
from studies.tools import Budget, Finding

SEEDS, EPISODES = 32, 4000
# The key, the states, the actions, the bases and the mean chance of the goal.
PROBLEMS = [(1, 8, 8, 2, 0.25), (2, 32, 4, 8, 0.15), (3, 16, 4, 4, 0.03)]
AGENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "levis": ("levis", {}),
    "levis weighted": ("levis", {"weighting": "variance"}),
    "eb-ssp": ("eb-ssp", {}),
    "sarsa": ("sarsa", {}),
}


def study(figure: Figure, budget: Budget) -> list[Finding]:
    budget, findings = budget.with_seeds(SEEDS), []
    points = [budget.episodes(EPISODES) // 2**n for n in range(6, -1, -1)]
    for place, (key, states, actions, dim, goal) in enumerate(budget.values(PROBLEMS, 1)):
        env = envs.random_mixture(key, states, actions, dim, goal_probability=goal)
        ax = figure.add_subplot(1, len(PROBLEMS), place + 1)
        title = f"S = {states}, A = {actions}, d = {dim}, goal {goal}"
        for label, (name, options) in budget.agents(AGENTS):
            samples = tools.regret(env, name, points, budget, **options)
            tools.draw(ax, points, tools.bootstrap(samples), label)
            findings.append(tools.with_worst(f"{title}, `{label}`", samples[-1]))
        tools.draw_control(ax, points, [tools.cheapest_regret(env) * k for k in points])
        tools.finish(ax, title, "episodes K", "pseudo-regret")
    return findings
