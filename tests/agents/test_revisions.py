"""A short run of each agent is pinned, so that its results cannot change under one revision.

If one of these fails after a change that you meant, raise the agent's number in `REVISIONS`, and
replace its pins. At least one of them must differ from those of the revision before.
"""

import jax
import pytest

import jaxssp
from jaxssp import agents, envs
from jaxssp.agents._catalog import BUILT_IN, REVISIONS

PROBLEMS = {
    "table": lambda: envs.detour(0, slowness=2),
    "long": lambda: envs.detour(0, slowness=2),  # Past the 2,000 intervals at which β grows.
    "one-hot": lambda: envs.random_mdp(0, 4),
    "mixture": lambda: envs.random_mixture(0, 6, 3, 3),
    "continuous": lambda: envs.navigation(2),
    "tiles": lambda: envs.puddle_world(side=3, tilings=2),
    "radial": lambda: envs.puddle_world("radial", 5),
    "raw": lambda: envs.with_features(envs.gridworld(), "raw"),
    "few bumps": lambda: envs.puddle_world("radial", 3),
    "listed goals": lambda: envs.with_goals(envs.grid_3x4()),
    "goals anywhere": lambda: envs.with_goals(envs.puddle_world(), radius=0.2),
}

# For an agent, a revision and a problem: the plans, the cost, and the least Q of the last state.
PINS = {
    ("lsvi-ucb", 1, "table"): [30, 63.5325517, 0.740508168],
    ("lsvi-ucb-gap", 1, "table"): [30, 63.5325517, 0.740508167],
    ("oafp", 1, "table"): [38, 66.7202875, 0.63142864],
    ("ucbvi", 1, "table"): [30, 82.1423215, 0.493276073],
    ("eb-ssp", 1, "table"): [70, 65.4539214, 0.238802453],
    ("psrl", 1, "table"): [43, 79.4618073],
    ("uniform", 1, "table"): [1, 82.6684437],
    ("optimal", 1, "table"): [1, 57.2368984],
    ("lsvi-ucb", 1, "one-hot"): [30, 56.7108647, 0.178248243],
    ("lsvi-ucb", 1, "continuous"): [31, 35.5, 0.309526838],
    ("lsvi-adaptive", 4, "table"): [42, 62.8857304, 1.29942715],
    ("lsvi-adaptive", 4, "one-hot"): [53, 55.0518854, 1.30616975],
    ("lsvi-adaptive", 4, "continuous"): [33, 18.75, 0.370569729],
    ("lsvi-adaptive", 4, "tiles"): [1, 3118.19197, 64.4518435],
    ("lsvi-adaptive", 4, "radial"): [11, 5285.7326, 56.2934112],
    ("lsvi-adaptive", 4, "few bumps"): [240, 2995.40657, 55.0410587],
    ("lsvi-adaptive", 4, "listed goals"): [42, 129.0, 2.97376197],
    ("lsvi-adaptive", 4, "goals anywhere"): [13, 7715.47198, 36.7478355],
    ("horizon-free", 3, "table"): [29, 67.9072218, 0.8063162],
    ("horizon-free", 3, "continuous"): [25, 50.25, 0.297028746],
    ("lsvi-weighted", 2, "table"): [20, 73.4381468, 0.860835082],
    ("lsvi-weighted", 2, "long"): [68, 6221.78781, 1.4838083],
    ("levis", 1, "mixture"): [13, 164.987005, 1.43144147],
    ("lsvi-neural", 1, "raw"): [9, 1233.0, 15.7571537],
    ("dqn", 1, "raw"): [870, 2230.0, 17.3112569],
    ("sarsa", 1, "table"): [1, 65.7028938, 0.882365655],
    ("sarsa", 1, "one-hot"): [1, 56.4920689, 1.49280661],
    ("q-learning", 1, "table"): [1, 66.2579748, 0.911738107],
    ("q-learning", 1, "one-hot"): [1, 54.7060743, 0.832544236],
}


def figures(name, problem):
    env = PROBLEMS[problem]()
    episodes = 4000 if problem == "long" else 30
    agent = agents.make(name, env, episodes)
    result = jaxssp.run(env, agent, jax.random.key(0), episodes, record=1)
    found = [int(result.plans), float(result.cost[-1])]
    if name not in ("psrl", "uniform", "optimal"):
        found.append(
            float(agent.q_values(env.space, result.agent_state, result.state.env_state).min())
        )
    return found, result.settings


def test_each_agent_has_a_revision_that_is_pinned():
    assert REVISIONS.keys() == BUILT_IN.keys()
    assert set(REVISIONS.items()) == {(name, revision) for name, revision, _ in PINS}


@pytest.mark.parametrize("pin", PINS, ids=str)
@pytest.mark.slow
def test_a_revisions_results_never_change(x64, pin):
    name, revision, problem = pin
    found, settings = figures(name, problem)
    assert settings["revision"] == revision
    assert found == pytest.approx(PINS[pin], rel=1e-6), f"raise the revision of {name}"
