"""Two things are the same only if they compute the same. What is not understood equals nothing."""

import dataclasses
import inspect
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas
from jax.extend import core
from oracles import pytree, suited

from jaxssp import Record, agents, envs, probes
from jaxssp._core import _releasing
from jaxssp._core._identity import has_own_code, identify
from jaxssp._core._tracing import trace
from jaxssp._rollout._run import describe, make_job
from jaxssp._sweep import _fingerprints
from jaxssp._sweep._resuming import difference
from jaxssp.agents import blocks
from jaxssp.agents._catalog import BUILT_IN as AGENTS
from jaxssp.agents._catalog import agent_defaults
from jaxssp.envs._catalog import BUILT_IN as PROBLEMS

X = np.ones(4, np.float32)


def with_jvp(slope):
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda primals, tangents: (function(*primals), slope * tangents[0]))
    return function


def with_second_derivative(slope):
    function, inner = jax.custom_jvp(lambda x: x), with_jvp(slope)
    function.defjvp(lambda primals, tangents: (primals[0], inner(*primals) * tangents[0]))
    return function


def with_vjp(slope):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, cotangent: (slope * cotangent,))
    return function


def with_vmap(factor):
    function = jax.custom_batching.custom_vmap(lambda x: x)
    function.def_vmap(lambda size, batched, x: (factor * x, True))
    return function


def with_root(number):
    table = np.full(4, number, np.float32)
    gap = jax.jit(lambda y: y - jnp.asarray(table))
    return lambda x: lax.custom_root(gap, x, lambda f, y: y - f(y), lambda _, y: y)


def with_index_map(shift):
    def copy(source, target):
        target[...] = source[...]

    own, shifted = (pallas.BlockSpec((1,), lambda i, n=n: (i + n) % 4) for n in (0, shift))
    shape = jax.ShapeDtypeStruct((4,), np.float32)
    return pallas.pallas_call(
        copy, shape, grid=(4,), in_specs=[shifted], out_specs=own, interpret=True
    )


def with_attribute(number):
    table = np.zeros(5000, np.float32)
    table[2500] = number  # A repr leaves it out.
    return lambda x: jax.ffi.ffi_call("target", x)(x, table=table)


def with_primitive(number):
    primitive = core.Primitive("sin")
    primitive.def_abstract_eval(lambda x: x)
    primitive.def_impl(lambda x: number * x)
    return primitive.bind


def with_ref(number):
    ref = jax.new_ref(jnp.float32(number))
    return lambda x: x * ref[...]


UNDERSTOOD = {
    "a literal": lambda n: lambda x: n * x,
    "an inner array": lambda n: jax.jit(lambda x: x * np.full(4, n, np.float32)),
    "a scan": lambda n: lambda x: lax.scan(lambda c, y: (c + n * y, c), 0.0, x)[1],
    "a branch": lambda n: lambda x: lax.cond(x[0] > 0, lambda: x, lambda: n * x),
    "a checkpoint": lambda n: jax.checkpoint(lambda x: n * x),
    "activations": lambda n: lambda x: n * jax.nn.softplus(jax.nn.relu(jax.nn.gelu(x))),
    "a search": lambda n: lambda x: jnp.interp(x, x, n * x)[jnp.nonzero(x, size=2)],
    "an einsum": lambda n: lambda x: jnp.einsum("i,j->i", x, n * x, precision="highest"),
    "linear algebra": lambda n: lambda x: jnp.linalg.solve(jnp.linalg.qr(jnp.diag(x))[0], n * x),
    "a pool's slope": lambda n: jax.grad(
        lambda x: n * lax.reduce_window(x, -np.inf, lax.max, (2,), (2,), "VALID").sum()
    ),
    "blocks": lambda n: lambda x: blocks.solve(jnp.diag(x), n * x),
    "draws": lambda n: (
        lambda x: [
            jax.random.choice(key := jax.random.key(n), 4, p=x),
            jax.random.poisson(key, x),
            jax.random.gamma(key, x),
            jax.random.permutation(key, x),
        ]
    ),
    "custom_jvp": with_jvp,
    "a rule in a rule": with_second_derivative,
}
OTHERS = {
    "custom_vjp": with_vjp,
    "custom_vmap": with_vmap,
    "custom_root": with_root,
    "pallas": with_index_map,
    "ffi_call": with_attribute,
    "a primitive": with_primitive,
    "a ref": with_ref,
    "a callback": lambda n: lambda x: jax.pure_callback(lambda x: n * x, x, x),
}


@pytest.mark.parametrize("name", UNDERSTOOD | OTHERS)
def test_functions_that_differ_anywhere_have_two_identities(name):
    build = (UNDERSTOOD | OTHERS)[name]
    first, again, other = (trace(build(number), X).identity for number in (1, 1, 2))
    assert first != other
    assert first == again or name in OTHERS


@pytest.mark.parametrize("flag", ["jax_scan3", "jax_remat3", "jax_custom_vjp3", "jax_custom_jvp3"])
def test_jaxs_upgrade_flags_join_no_functions(flag):
    if flag not in jax.config.values:
        pytest.skip("this JAX has no such flag")
    before = jax.config.values[flag]
    jax.config.update(flag, True)
    try:
        for build in *map(UNDERSTOOD.get, ["a scan", "a checkpoint", "custom_jvp"]), with_vjp:
            assert trace(build(1), X).identity != trace(build(2), X).identity
    finally:
        jax.config.update(flag, before)


def test_an_unknown_value_equals_nothing():
    for value in object(), lambda: 0, np.array([None]), {"a": range(3)}:
        assert identify(value).unknown and identify(value) != identify(value)
    assert identify(1, "a", [X]) == identify(1, "a", [X.copy()]) != identify(1, "a", [X[None]])


def test_a_class_is_not_trusted_for_its_modules_name():
    @pytree
    class Impostor(type(agents.uniform())):
        __module__ = "jaxssp.agents"

    assert has_own_code(Impostor()) and not has_own_code(agents.uniform())


def stored(env, agent=None, probe=None):
    """The settings by which a folder or `resume=` knows this work."""

    job, _ = make_job(env, agent or agents.uniform(), 10, None, Record(1, probe=probe), None)
    return describe(job) | _fingerprints.hashes(job, _fingerprints.of_problem(job))


def assert_told_apart(build, changes):
    """Each change, alone, gives an identity that no other does; and building again does not."""
    first = build()
    assert "hash_unknown" not in first and difference(first, build()) is None
    seen = [first]
    for change in changes:
        found = build(**change)
        assert all(difference(other, found) for other in seen), change
        seen.append(found)


def nudged(rng, value):
    return value + rng.choice([1, 2]) if isinstance(value, int) else value * rng.uniform(1.01, 1.2)


OTHER_WORDS = {
    "features": "fourier",
    "tilings": 3,
    "text": {"gridworld": "S.\n.G", "racetrack": "@@@@@\n@s f@\n@@@@@"},
    "costs": {".": 2.0},
    "delta": 0.1,
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_argument_of_a_built_in_problem_is_in_its_identity(name):
    rng, changes = random.Random(name), []
    for option, parameter in inspect.signature(PROBLEMS[name]).parameters.items():
        value = OTHER_WORDS.get(option, 3 if parameter.default is None else parameter.default)
        value = value[name] if option == "text" else value
        changes.append({option: value if option in OTHER_WORDS else nudged(rng, value)})
    if name == "navigation":
        changes = [{"side": 2}]  # Larger ones take seconds to solve.
    if name == "mountain-car":  # Its default features have no tilings.
        changes[-1]["features"] = "tiles"
    if name == "lottery":  # By default there is no way to walk.
        changes[-1]["distance"] = changes[2]["distance"]
    changes += [{"cost_noise": noise} for noise in ("uniform", "exponential")]
    assert_told_apart(lambda **options: stored(envs.make(name, **options)), changes)


BOX = {"low": [0, 0], "high": [1, 1]}
FEATURES = {
    envs.tile_features: [
        *({"tiles": tiles} for tiles in ([2, 16], [16, 2])),
        {"tilings": 5},
        {"displacement": 1},
    ],
    envs.radial_features: [{"side": [4, 9]}, {"side": [9, 4]}, {"width": 0.71}],
    envs.fourier_features: [{"order": 4}, {"coupling": 1}],
    envs.random_features: [{"size": 255}, {"width": 0.3}, {"seed": 1}],
}


@pytest.mark.parametrize("factory", FEATURES)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_each_argument_of_built_in_features_is_in_the_identity(factory, is_wrapped):
    def build(**options):
        features = factory(**BOX | options)
        given = features.of(lambda point: point) if is_wrapped else features
        found = stored(envs.with_features(envs.puddle_world(), given))
        assert ("hash_libraries" in found) == is_wrapped
        return found

    assert_told_apart(build, [{"low": [-1, 0]}, {"high": [1, 2]}, *FEATURES[factory]])


def other_setting(rng, agent, option):
    value = agent.settings()[option]
    for part in agent._parts():
        field = part.__dataclass_fields__.get(option)
        if field and isinstance(value, str):
            return next(word for word in field.type.__args__ if word != value)
    if isinstance(value, bool):
        return not value
    if option == "buffer_size" and value is None:
        return 512
    if option in ("trace_decay", "discount", "discount_factor", "max_counts"):  # Near their limits.
        return type(value)(value / rng.uniform(1.01, 1.2))
    return nudged(rng, value or (3 if option == "slots" else 2.0 if "factor" in option else 0.5))


@pytest.mark.parametrize("name", [name for name in AGENTS if name not in ("uniform", "optimal")])
def test_each_setting_of_a_built_in_agent_is_in_its_identity(env, name):
    env, rng = suited(name, env), random.Random(name)
    agent = agents.make(name, env, 100)
    options = (agent_defaults(name).keys() & agent.settings().keys()) - {"max_horizon"}
    changes = [
        {option: other_setting(rng, agent, option)}
        for option in sorted(options - {"bases", "costs", "confidence"})
    ]
    assert len(changes) > 2
    assert_told_apart(lambda **change: stored(env, agents.make(name, env, 100, **change)), changes)


def test_what_the_arrays_alone_do_not_show_is_in_the_identity(env):
    table = envs.tile_coding(np.arange(6), 3, 2)
    written_out = np.asarray(envs.with_features(env, table).space.table)
    variants = {
        "same": env,
        "sparse": envs.with_features(env, table),
        "dense": envs.with_features(env, written_out),
        "reference": dataclasses.replace(env, reference=envs.detour(1).reference),
    }
    assert_told_apart(lambda n="same": stored(variants[n]), [{"n": n} for n in [*variants][1:]])
    named = [lambda *_, name=name: {name: 1.0} for name in ("least", "most")]
    changes = [{"probe": probe} for probe in (probes.optimism, probes.policy_value, *named)]
    assert_told_apart(lambda **change: stored(env, **change), changes)


def test_float64_tells_apart_what_float32_rounds(x64):
    def build(cost=1.0):
        return stored(envs.from_arrays([[[0, 1]]], [[cost]], layout="SAS"))

    assert_told_apart(build, [{"cost": cost} for cost in (1 + 1e-9, 1e-50, 1e-60)])


def test_programs_are_released_once_they_crowd_the_process(monkeypatch, tmp_path):
    cleared = []
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    for name in "_LIMIT", "_MAPS":
        monkeypatch.setattr(_releasing, name, tmp_path / name)
    _releasing._LIMIT.write_text("100\n")
    for mappings, count in (50, 0), (51, 1):
        _releasing._MAPS.write_text("region\n" * mappings)
        _releasing._is_crowded.cache_clear()
        make_job(envs.lower_bound(), agents.uniform(), 1, None, 1, None)
        assert len(cleared) == count
    monkeypatch.setattr(_releasing, "_MOST_REPEATS", 3)
    for _ in range(4):
        trace(jnp.negative, X)
    assert len(cleared) == 2
