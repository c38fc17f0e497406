"""What runs is what was built, whatever users' functions read and however it changes later."""

import copy
import dataclasses
import pickle
import sys
from collections.abc import Callable
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from oracles import pytree

import jaxssp
from jaxssp import agents, envs
from jaxssp.agents import blocks
from jaxssp.experiment import Experiment

KEY = jax.random.key(0)
PRICE, TABLE, SCALAR, CONFIG = 1.0, np.ones(40, np.float32), np.ones(()), SimpleNamespace(price=1.0)


@pytest.fixture
def set_price(monkeypatch):
    def change(price):
        monkeypatch.setattr(sys.modules[__name__], "PRICE", price)
        TABLE[:] = SCALAR[()] = CONFIG.price = price

    yield change
    change(1.0)


def one_step(cost, **changes):
    """Each episode is one step."""
    functions = {
        "features": lambda x: jnp.eye(2),
        "sample": lambda key, x, action: x + 1,
        "is_goal": lambda x: x > 0,
        "reset": lambda key: 0.0,
    }
    return envs.from_functions(cost=cost, **functions | changes)


def paid(env, agent=None):
    return float(jaxssp.run(env, agent or agents.uniform(), KEY, 10, record=1).cost[-1])


def from_a_global(x, action):
    return PRICE


def add_price(_, total):
    return total + jax.jit(from_an_array)(0.0, 0) / 2 + SCALAR / 2


def from_an_array(x, action):
    return jnp.asarray(TABLE)[action]


class Shop:
    def cost(self, x, action):
        return CONFIG.price


COSTS = {
    "global": from_a_global,
    "method": Shop().cost,
    "array": from_an_array,
    "inner jit": jax.jit(from_a_global),
    "loop": lambda x, action: jax.lax.fori_loop(0, 1, add_price, 0.0),
    "bound array": Partial(lambda table, x, action: table[action], TABLE),
}


@pytest.mark.parametrize("cost", COSTS.values(), ids=COSTS)
@pytest.mark.slow
def test_a_problem_keeps_the_values_that_it_was_built_with(cost, set_price):
    cheap = one_step(cost)
    set_price(5.0)
    dear = one_step(cost)
    set_price(7.0)
    assert (paid(dear), paid(cheap)) == (50, 10)
    for key in KEY, jax.random.PRNGKey(0):
        assert dear.step(key, 0, 1)[1] == 5
    with jax.enable_x64(True):
        assert dear.step(KEY, 0.0, 1)[1] == 5


@pytest.mark.slow
def test_a_sweep_and_its_hash_are_those_of_the_problem_as_built(set_price):
    def sweep(env, episodes, **options):
        return jaxssp.sweep(env, agents.uniform(), 2, episodes, keep_state=True, **options)

    cheap = one_step(from_a_global)
    set_price(5.0)
    dear = one_step(from_a_global)
    first, second = sweep(cheap, 10), sweep(dear, 10)
    assert (first.cost[0, -1], second.cost[0, -1]) == (10, 50)
    with pytest.raises(ValueError, match="another problem"):
        sweep(dear, 20, resume=first)
    assert sweep(cheap, 20, resume=first).cost[0, -1] == 20


@pytree
class Optimum(envs.Reference):
    initial_value = property(lambda self: PRICE / 2)

    def gap(self, space, state, action):
        return PRICE / 4

    def action(self, space, state):
        return 0


@pytest.mark.slow
def test_features_noise_and_the_reference_are_kept_too(set_price):
    def features(x):
        return jnp.array([PRICE])

    def noise(key, mean):
        return mean * PRICE

    plain = one_step(from_a_global, reference=Optimum())
    env = envs.with_cost_noise(envs.with_features(plain, features), noise)
    space = envs.make_space(2, state=0.0, features=features)
    traced = envs.unchecked([[[0, 1.0]] * 40], TABLE[None])
    set_price(5.0)
    assert env.features(0.0).max() == space.features(0.0).max() == traced.costs.max() == 1
    for problem in plain, env:
        result = jaxssp.run(problem, agents.uniform(), KEY, 10, record=1)
        assert (result.cost, result.regret, result.pseudo_regret) == (10, 5, 2.5)

    @pytree
    class Other(Optimum):
        def gap(self, space, state, action):
            return 3.0

    replaced = dataclasses.replace(plain, reference=Other())
    assert jaxssp.run(replaced, agents.uniform(), KEY, 10, record=1).pseudo_regret == 30


@pytree
class Follower(agents.Agent):
    """Plays the action that its rule gives. It factors a matrix, as agents do."""

    rule: Callable = dataclasses.field(metadata={"static": True})

    def init(self, space):
        return jnp.zeros(2)

    def plan(self, space, memory, key, state):
        return blocks.solve(jnp.eye(2), memory)

    def act(self, space, memory, key, state):
        return jnp.int32(self.rule(0.0, 0) > 2)

    def observe(self, space, memory, step):
        return memory, step.at_goal

    def q_values(self, space, memory, state):
        return memory + PRICE


@pytree
class Toll(envs.Env):
    space: envs.Space
    reference: None = None

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        return state + 1, COSTS["loop"](state, action), jnp.bool_(True)


@pytest.mark.slow
def test_users_own_classes_run_what_they_read_now(set_price):
    env = envs.from_arrays([[[0, 1], [0, 1]]], [[1, 3]], layout="SAS")
    for price, expected in (1.0, 10), (5.0, 30):
        set_price(price)
        agent = Follower(COSTS["loop"])
        assert paid(env, agent) == jaxssp.sweep(env, agent, 1, 10).cost[0, -1] == expected
        assert paid(Toll(env.space)) == 10 * price
    for price, expected in (1.0, 10), (5.0, 30):  # The same object, of which only a loop changes.
        set_price(price)
        assert paid(env, agent) == expected


@pytest.mark.slow
def test_building_the_same_again_compiles_nothing(set_price, compilations):
    def build_and_run():
        table = TABLE.copy()
        env = one_step(lambda x, action: jax.nn.relu(PRICE * jnp.asarray(table)[action]))
        agent = Follower(lambda x, action: PRICE)
        agents.make("lsvi-adaptive", Toll(env.space))
        return paid(env, agent), jaxssp.sweep(env, agent, 1, 10).cost[0, -1]

    assert build_and_run() == (10, 10) and compilations
    compilations.clear()
    assert build_and_run() == (10, 10) and not compilations


def test_numbers_that_are_bound_or_traced_can_be_mapped_and_differentiated():
    def total(price):
        closed, bound = one_step(lambda x, a: price**2), one_step(Partial(lambda p, x, a: p, price))
        return closed.step(KEY, 0.0, 0)[1] + bound.step(KEY, 0.0, 0)[1]

    assert jax.vmap(jax.grad(total))(jnp.array([1.0, 3.0])).tolist() == [3, 7]
    with jax.checking_leaks():
        bound = jax.vmap(lambda price: one_step(Partial(lambda p, x, a: p, price)))(jnp.arange(2.0))
    assert jax.vmap(lambda env: env.step(KEY, 0.0, 0)[1])(bound).tolist() == [0, 1]


@pytest.mark.slow
def test_host_callbacks_are_told_apart():
    def priced(price):
        shape = jax.ShapeDtypeStruct((), np.float32)
        return one_step(lambda x, action: jax.pure_callback(lambda: np.float32(price), shape))

    for agent in agents.uniform(), Follower(lambda x, action: 0):
        assert [paid(priced(price), agent) for price in (1, 5)] == [10, 50]


def rooted(table):
    gap = jax.jit(lambda y, action: y - jnp.asarray(table)[action])

    def cost(x, action):
        return jax.lax.custom_root(
            lambda y: gap(y, action), 0.0, lambda f, y: -f(y), lambda _, y: y
        )

    return cost


def on_the_host(table):
    shape = jax.ShapeDtypeStruct((), np.float32)
    return lambda x, action: jax.pure_callback(lambda: table[0], shape)


@pytest.mark.parametrize("cost", [rooted, on_the_host])
@pytest.mark.slow
def test_what_cannot_be_read_is_never_reused_unasked(cost, tmp_path, computed):
    def sweep(price, episodes, **options):
        env = one_step(cost(np.full(2, price, np.float32)))
        return jaxssp.sweep(env, agents.uniform(), 1, episodes, keep_state=True, **options)

    def run(price, **options):
        problem = {"name": one_step(cost(np.full(2, price, np.float32))), "label": "shop"}
        return Experiment([problem], ["uniform"], 1, 10, **options).run(tmp_path).table()[0]["mean"]

    first = sweep(1, 10)
    assert (first.cost[0, -1], sweep(5, 10).cost[0, -1]) == (10, 50)
    with pytest.raises(ValueError, match=r"another problem|cannot be compared.*assume_unchanged"):
        sweep(5, 20, resume=first)
    assert sweep(1, 20, resume=first, assume_unchanged=True).cost[0, -1] == 20
    assert run(1) == 10
    with pytest.warns(UserWarning, match="computed again"):
        assert run(5) == 50
    computed.clear()
    assert run(5, assume_unchanged=True) == 50 and not computed


@pytest.mark.slow
def test_a_problem_is_differentiated_by_its_own_rule():
    def gradient(slope):
        price = jax.custom_jvp(lambda x: x)
        price.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
        return slope_of(one_step(lambda x, action: price(x)))

    slope_of = jax.jit(lambda env: jax.grad(lambda x: env.step(KEY, x, 0)[1])(-1.0))
    assert [gradient(slope) for slope in (1.0, 5.0)] == [1, 5]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_function_that_reads_a_ref_is_refused(wrap):
    ref = jax.new_ref(jnp.ones(()))
    with pytest.raises(ValueError, match=r"reads a jax\.Ref.*read it first"):
        one_step(wrap(lambda x, action: ref[...]))


@pytest.mark.slow
def test_cells_whose_tiles_differ_only_in_their_sides_are_two(tmp_path):
    sides = [[2, 16], [16, 2]]
    problem = {"name": "puddle-world", "features": "tiles", "side": sides}
    report = Experiment([problem], ["sarsa"], 4, 20).run(tmp_path)
    assert len({cell.folder for cell in report.results}) == 2
    for side, result in zip(sides, report.results.values(), strict=True):
        alone = jaxssp.sweep(envs.puddle_world(side=side), agents.sarsa(), 4, 20)
        np.testing.assert_array_equal(result.cost, alone.cost)
    assert [row["mean"] for row in report.table()] == pytest.approx([6106.9, 5499.5], abs=0.1)


@pytest.mark.slow
def test_own_features_count_beside_built_in_noise(tmp_path):
    def run(sides, folder):
        tiles = envs.tile_features([0, 0], [1, 1], sides)
        features = {"mine": tiles.of(lambda point: point)}
        problem = {"name": "puddle-world", "cost_noise": "exponential", "features": features}
        return Experiment([problem], ["sarsa"], 2, 5).run(tmp_path / folder).table()[0]["mean"]

    first = run([4, 9], "a")
    with pytest.warns(UserWarning, match="another problem"):
        assert first != run([9, 4], "a") == run([9, 4], "b")


def test_other_arguments_are_traced_later_but_never_from_changed_values(set_price):
    env = one_step(from_a_global, features=lambda x: PRICE * jnp.eye(2) * jnp.size(x))
    assert env.features(jnp.zeros(3)).max() == 3
    set_price(5.0)
    with pytest.raises(ValueError, match="build the problem again"):
        env.features(jnp.zeros(3))


def test_a_problem_can_be_pickled_and_copied(set_price):
    keyed = envs.make_space(1, state={"x": 0.0, "key": KEY}, features=Partial(scaled, np.ones(1)))
    for value in envs.mountain_car(), keyed:
        for other in pickle.loads(pickle.dumps(value)), copy.deepcopy(value):
            assert jax.tree.structure(other) == jax.tree.structure(value)
    stored = pickle.dumps(envs.make_space(1, state=0.0, features=Partial(scaled, np.ones(1))))
    set_price(5.0)
    with pytest.raises(ValueError, match="build the problem again"):
        pickle.loads(stored)


def scaled(weights, x):
    return PRICE * weights


@pytest.mark.slow
def test_an_experiment_records_what_a_users_agent_does_when_it_runs(set_price, tmp_path):
    env = envs.from_arrays([[[0, 1], [0, 1]]], [[1, 3]], layout="SAS")
    learner = {"name": lambda env, episodes: Follower(COSTS["loop"]), "label": "follower"}
    plan = Experiment([{"name": env, "label": "shop"}], [learner], 1, 10)
    set_price(5.0)
    assert plan.run(tmp_path).table()[0]["mean"] == 20
    set_price(1.0)
    with pytest.warns(UserWarning, match="another agent"):
        assert plan.run(tmp_path).table()[0]["mean"] == 0


@pytest.mark.slow
def test_a_driver_runs_what_its_agent_reads_now(set_price):
    for price, action in (1.0, 0), (5.0, 1):
        set_price(price)
        driver = jaxssp.Driver(Follower(COSTS["loop"]), envs.make_space(2, num_states=1))
        assert driver.act(0) == driver.policy() == action
        plain = jaxssp.Driver(Follower(lambda x, action: 0), envs.make_space(2, num_states=1))
        assert plain.q_values(0).tolist() == [price, price]


@pytest.mark.slow
def test_a_gymnax_problem_keeps_its_values(set_price):
    gymnax = pytest.importorskip("gymnax")
    env = envs.from_gymnax(
        *gymnax.make("MountainCar-v0"),
        features=lambda seen: PRICE * jnp.ones(1),
        cost=lambda reward: -PRICE * reward,
        goal=lambda seen, reward: seen[0] < -PRICE / 100 + (PRICE < 2) - 1,
        on_failure="end",
    )
    set_price(5.0)
    state = env.reset(KEY)
    assert env.step(KEY, state, 1)[1:] == (1, True) and env.features(state).max() == 1
