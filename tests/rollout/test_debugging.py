"""The settings under which people debug their own JAX code do not trip over ours."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import pytree

import jaxssp
from jaxssp import agents, envs
from jaxssp.agents import blocks
from jaxssp.agents._catalog import BUILT_IN
from jaxssp.experiment import Experiment

KEY = jax.random.key(0)


@contextlib.contextmanager
def debugging():
    """Set for all threads, as the environment's variables are."""
    settings = {
        "jax_debug_nans": True,
        "jax_numpy_rank_promotion": "raise",
        "jax_numpy_dtype_promotion": "strict",
    }
    before = {name: jax.config.values[name] for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


@pytest.mark.parametrize(
    "problem", ["detour", "grid-3x4", "navigation", "mountain-car", "lower-bound"]
)
@pytest.mark.slow
def test_every_agent_traces(problem):
    with debugging():
        env = envs.make(problem, cost_noise="uniform", **{"side": 6} if "car" in problem else {})
        state = env.step(KEY, env.reset(KEY), 1)[0]
        assert env.features(state).shape == (env.num_actions, env.dim)
        names = ["lsvi-adaptive", "horizon-free"]
        if isinstance(env, envs.FiniteEnv):
            names = BUILT_IN.keys() - {"levis"} if env.bases is None else ["levis"]
        for name in names:
            agent = agents.make(name, env, 10)

            def run_and_ask(key, agent=agent):
                result = jaxssp.run(env, agent, key, 10)
                return result.cost, agent.policy(env.space, result.agent_state, state[None])

            assert jax.eval_shape(run_and_ask, KEY)[0].shape == (10,)


@pytest.mark.parametrize("engine", ["fused", "jax"])
@pytest.mark.slow
def test_a_healthy_sweep_runs_and_goes_on(env, engine, tmp_path):
    agent, options = agents.make("lsvi-ucb", env, 50), {"engine": engine, "tile_width": 4}
    expected = jaxssp.sweep(env, agent, 3, 50, **options).cost
    with debugging():
        first = jaxssp.sweep(env, agent, 3, 20, keep_state=True, **options)
        found = jaxssp.sweep(env, agent, 3, 50, resume=first)
        plan = Experiment(["detour"], ["lsvi-ucb"], 3, 50, checkpoint_seconds=0, **options)
        (cell,) = plan.run(tmp_path).results.values()
    for result in found, cell:
        np.testing.assert_array_equal(result.cost, expected)


@pytree
class FromBlocks(agents.Learner):
    weights: jax.Array

    def init(self, space, capacity):
        return blocks.ridge(space, buffer_size=256)

    def plan(self, space, memory, key, interval):
        fit = memory.fit(space, 1.0).perturbed(key, 1.0)
        backup = memory.backup(space, fit, 1.0, 9.0)
        layers = blocks.backward(backup.apply, fit.constant(1.0), interval.horizon, 8)
        blocks.newton(backup.linearize, backup.apply(layers.first))
        blocks.solve(*blocks.once((blocks.cholesky_and_inverse(jnp.eye(2))[0], jnp.ones(2))))
        return memory

    def act(self, space, memory, state, steps_left):
        return (space.features(state) * self.weights).sum(axis=1).argmin()

    def observe(self, space, memory, step):
        return memory.add(space, step), step.at_goal


@pytest.mark.parametrize("problem", ["detour", "navigation"])
@pytest.mark.slow
def test_users_own_code_is_still_held_to_their_settings(problem):
    def learner(*shape):
        return agents.finite_horizon(FromBlocks(jnp.ones(shape)), horizon=8, terminal_cost=1.0)

    with debugging():
        env = envs.make(problem)
        jaxssp.check_env(env, steps=20)
        jaxssp.check_agent(learner(1, env.dim), env, steps=20)
        with pytest.raises(ValueError, match="rank_promotion"):
            jaxssp.run(env, learner(env.dim), KEY, 5)
        with pytest.raises(ValueError, match="rank_promotion"):
            envs.make_space(2, state=np.ones(3), features=lambda x: jnp.ones((2, 3)) * x)
