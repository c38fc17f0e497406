"""`lsvi-neural` and `dqn` as users meet them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxssp
from jaxssp import agents, envs

KEY, NAMES = jax.random.key(0), ["lsvi-neural", "dqn"]
slow = pytest.mark.slow


def init(key, x):
    first, second = jax.random.split(key)
    return {"w": jax.random.normal(first, (len(x), 24)), "b": jax.random.normal(second, (24,))}


def apply(parameters, x):
    return jnp.tanh(x @ parameters["w"] + parameters["b"])


def corridor(unit=1.0, stretch=1.0, features=lambda s: s):
    """Nine steps to the right, with a state in parts: a position, and an image of noise."""

    def sample(key, state, action):
        cell = jnp.maximum(state["cell"] + stretch * (2 * action - 1), 0)
        return {"cell": cell, "image": jax.random.randint(key, (2, 2, 1), 0, 9, jnp.uint8)}

    return envs.from_functions(
        features=features,
        sample=sample,
        cost=lambda state, action: unit * jnp.ones(()),
        is_goal=lambda state: state["cell"] > 8.5 * stretch,
        reset=lambda key: {"cell": 0.0, "image": jnp.zeros((2, 2, 1), jnp.uint8)},
        num_actions=2,
    )


@slow
@pytest.mark.parametrize("name", NAMES)
def test_it_learns_from_a_raw_state_and_its_policy_survives_a_file(name, tmp_path):
    env = corridor()
    agent = agents.make(name, env, buffer_size=1024)
    jaxssp.check_agent(agent, env)
    result = jaxssp.run(env, agent, KEY, 300, record=6)
    assert result.per_episode()[0, -1] < 10.5  # Random play takes 90.
    policy = agent.frozen(env.space, result.agent_state)
    policy.save(tmp_path / "policy.npz")
    loaded = agents.load_policy(tmp_path / "policy.npz")
    assert jaxssp.rollouts(env, loaded, KEY, 50).costs.mean() < 9.5
    state = env.reset(KEY)
    np.testing.assert_array_equal(*(p.q_values(env.space, None, state) for p in (policy, loaded)))
    with pytest.raises(ValueError, match="other values"):
        jaxssp.rollouts(
            corridor(features=lambda s: jax.tree.map(lambda x: 2 * x, s)), loaded, KEY, 1
        )


@slow
@pytest.mark.parametrize("name, options", [("lsvi-neural", {}), ("dqn", {"discount": 1.0})])
def test_its_values_are_the_optimal_ones_on_a_small_table(name, options):
    env = envs.random_mdp(0, 4)
    agent = agents.make(name, env, **options)
    policy = agent.frozen(env.space, jaxssp.run(env, agent, KEY, 3000).agent_state)
    best = jaxssp.solve(env).values
    found = [policy.q_values(env.space, None, state).min() for state in range(4)]
    np.testing.assert_allclose(found, best, rtol=0.15)
    np.testing.assert_allclose(jaxssp.evaluate(env, policy), best, rtol=0.05)


@slow
@pytest.mark.parametrize("name", NAMES)
def test_units_of_cost_and_of_inputs_change_no_choice(name):
    runs = []
    for env in corridor(), corridor(unit=1 / 1024, stretch=64.0):
        runs.append(jaxssp.run(env, agents.make(name, env, buffer_size=1024), KEY, 60))
    np.testing.assert_array_equal(runs[0].cost, 1024 * runs[1].cost)


@slow
def test_it_leaves_a_loop_that_is_free():
    transitions = np.array([[[1.0, 0.0], [0.9, 0.1]]])
    env = envs.from_arrays(transitions, np.array([[0.0, 2.0]]))
    result = jaxssp.run(env, agents.make("lsvi-neural", env), KEY, 30, max_steps=30_000)
    assert result.status == 0 and result.pseudo_regret[-1] < 1e-3


@slow
@pytest.mark.parametrize("name, own", [(NAMES[0], False), (NAMES[0], True), (NAMES[1], False)])
def test_a_sweep_goes_on_from_a_file_as_if_it_had_not_stopped(name, own, tmp_path):
    env = corridor()
    options = {"init": init, "apply": apply, "optimizer": optax.adam(3e-3)} if own else {}
    agent = agents.make(name, env, buffer_size=256, **options)

    def sweep(agent, episodes, **options):
        return jaxssp.sweep(
            env, agent, 3, episodes, record=[20, episodes][episodes == 20 :], **options
        )

    sweep(agent, 20, keep_state=True, tile_width=2).save(tmp_path / "first.npz")
    first = jaxssp.load_result(tmp_path / "first.npz")
    whole = sweep(agent, 50, tile_width=2)
    np.testing.assert_array_equal(sweep(agent, 50, resume=first).cost, whole.cost)
    assert len(np.unique(whole.cost[:, -1])) > 1
    changes = {"optimizer": optax.adam(1e-3)} if own else {"width": 8}
    with pytest.raises(ValueError, match=r"agent|width"):
        sweep(agents.make(name, env, buffer_size=256, **options | changes), 50, resume=first)


@slow
@pytest.mark.parametrize("name", NAMES)
def test_a_network_of_ones_own_is_trained_and_loads_with_its_agent(name, tmp_path):
    env, path = corridor(), tmp_path / "policy.npz"
    agent = agents.make(name, env, init=init, apply=apply, scale_inputs=True, buffer_size=1024)
    policy = agent.frozen(env.space, jaxssp.run(env, agent, KEY, 300).agent_state)
    policy.save(path)
    assert jaxssp.rollouts(env, agents.load_policy(path, agent), KEY, 50).costs.mean() < 9.5
    other = agents.make(
        name, env, init=lambda key, x: {"w": jnp.ones(3)}, apply=lambda p, x: p["w"]
    )
    for given, message in [
        (None, "pass that agent as agent="),
        (agents.make(name, env), "your own init and apply"),
        (other, "not those of this agent's network"),
    ]:
        with pytest.raises(ValueError, match=message):
            agents.load_policy(path, given)


@slow
def test_a_flax_module_will_do_and_gets_its_inputs_as_they_are():
    linen = pytest.importorskip("flax.linen")

    class Embedding(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.Embed(9, 16)(x[0].astype(int))

    env, module = corridor(), Embedding()
    agent = agents.lsvi_neural(init=module.init, apply=module.apply, buffer_size=1024)
    assert jaxssp.run(env, agent, KEY, 200, record=4).per_episode()[0, -1] < 10


@slow
def test_a_policy_from_a_log_keeps_to_the_actions_that_the_log_knows():
    cells = np.tile(np.arange(9.0), 100)
    space = envs.make_space(3, state=0.0, features="raw")
    driver = jaxssp.Driver(agents.lsvi_neural(buffer_size=1024), space)
    driver.fit(cells, [1] * 900, [1.0] * 900, cells + 1, cells == 8)
    assert driver.frozen().policy(space, None, np.arange(9.0)).tolist() == [1] * 9


@slow
@pytest.mark.parametrize("name", NAMES)
def test_an_input_that_is_not_finite_stops_the_seed(name):
    env = corridor(features=lambda s: jnp.log(2 - s["cell"])[None])
    result = jaxssp.run(env, agents.make(name, env, buffer_size=1024), KEY, 50)
    assert result.status == jaxssp.Status.NOT_FINITE


@pytest.mark.parametrize(
    "options, message",
    [
        ({"init": init}, "needs two functions"),
        ({"init": init, "apply": apply, "width": 8}, "size the default network"),
        ({"optimizer": optax.adam}, "one of optax's"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.1}, "the default optimizer's"),
        ({"init": init, "apply": lambda p, x: p["w"]}, "last hidden layer"),
        ({"init": lambda key, x: jnp.arange(3), "apply": apply}, "floats to train"),
        ({"width": 10**6}, "width"),
        ({"scale_inputs": "no"}, "scale_inputs"),
        ({"buffer_size": 2**30}, "lower buffer_size"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        agents.make("lsvi-neural", envs.mountain_car("raw"), **options)


def test_raw_features_are_a_states_numbers_in_the_order_of_its_leaves():
    state = {"cell": 3.0, "image": jnp.uint8([[[4], [5]], [[6], [7]]])}
    for env in corridor(), corridor(features="raw"):
        assert env.features(state).tolist() == np.kron(np.eye(2), [3, 4, 5, 6, 7]).tolist()
    with pytest.raises(ValueError, match=r"jnp\.ravel makes an image a vector"):
        corridor(features=lambda s: s["image"])
    with pytest.raises(ValueError, match="raw features have no option side"):
        envs.mountain_car("raw", side=3)
