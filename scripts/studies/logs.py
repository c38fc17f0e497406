"""Is a policy that is frozen from a log alone as good as the behaviour that made the log?"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

import jaxssp
from jaxssp import agents, envs
from studies import tools
from studies.tools import Budget, Finding

LOGS, SHARES = 4, (0.0, 0.1, 0.3)
MAP = "S.......\n........\n...#....\n...#....\n...#....\n........\n........\n.......G"
MAX_STEPS = 1000


@functools.partial(jax.jit, static_argnums=4)
def _log(env: envs.Env, expert: agents.Agent, key: Array, share: float, steps: int) -> list[Array]:
    """The columns of `Driver.fit`, from `expert` with that share of random actions."""
    memory = expert.plan(env.space, expert.init(env.space), key, env.reset(key))

    def step(state: Array, key: Array) -> tuple[Array, list[Array]]:
        whether, which, moving, starting = jax.random.split(key, 4)
        chosen = expert.act(env.space, memory, key, state)
        drawn = jax.random.randint(which, (), 0, env.num_actions)
        action = jnp.where(jax.random.uniform(whether) < share, drawn, chosen)
        moved, cost, at_goal = env.step(moving, state, action)
        return jnp.where(at_goal, env.reset(starting), moved), [state, action, cost, moved, at_goal]

    return jax.lax.scan(step, env.reset(key), jax.random.split(key, steps))[1]


def _cases(budget: Budget) -> list[tuple[str, envs.Env, agents.Agent, int]]:
    """For each row: its name, the problem as the learner sees it, the expert, and a log's steps."""
    grid = envs.gridworld(MAP, slip=0.1)
    size, best = grid.num_states, agents.make("optimal", grid)
    cases: list[tuple[str, envs.Env, agents.Agent, int]] = [("gridworld, table", grid, best, 1800)]
    if budget.quick:
        return cases
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    for name, features in ("sparse", np.eye(size)), ("rotated", rotation):
        cases.append((f"gridworld, {name}", envs.with_features(grid, features), best, 1800))
    cases.append(("gridworld, radial", envs.with_features(grid, "radial", side=6), best, 1800))
    agent = agents.lsvi_adaptive()
    for name, env in {
        "puddle-world": envs.puddle_world(),
        "mountain-car": envs.mountain_car("tiles"),
        "pendulum": envs.pendulum(),
    }.items():
        memory = jaxssp.run(env, agent, jax.random.key(0), 200, record=1).agent_state
        cases.append((f"{name}, tiles", env, agent.frozen(env.space, memory), 10_000))
    return cases


def _cost(env: envs.Env, policy: agents.Agent) -> float:
    if isinstance(env, envs.FiniteEnv):
        return jaxssp.evaluate(env, policy, max_steps=MAX_STEPS)[0]
    played = jaxssp.rollouts(env, policy, jax.random.key(1), 100, max_steps=MAX_STEPS)
    return float(played.costs.mean())


def study(figure: Figure, budget: Budget) -> list[Finding]:
    ax, findings = figure.subplots(), []
    for label, env, expert, steps in _cases(budget):
        ratios = []
        for share in budget.values(SHARES, 1):
            own, costs = [], []
            for seed in range(LOGS):
                log = jax.device_get(_log(env, expert, jax.random.key(seed), share, steps))
                driver = jaxssp.Driver(agents.lsvi_adaptive(), env.space)
                driver.fit(*log)
                own.append(log[2].sum() / log[4].sum())
                costs.append(_cost(env, driver.frozen()))
            note = f"the log's own {np.mean(own):.1f}; worst log {max(costs):.1f}"
            findings.append(Finding(f"{label}, {share}", note, *tools.bootstrap(np.array(costs))))
            ratios.append(np.mean(costs) / np.mean(own))
        ax.plot(SHARES[: len(ratios)], ratios, "o-", label=label)
    ax.set(xlabel="share of random actions", ylabel="cost over the log's own", yscale="log")
    ax.legend(frameon=False, fontsize="small")
    return findings
