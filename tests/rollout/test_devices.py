"""`run` over several devices, and the generator that lets it be partitioned."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxssp._core._philox import philox_key

# The number of devices is fixed when JAX starts, so this runs in a process of its own.
SPREAD = """
import jax, numpy as np
from jax.sharding import AxisType, NamedSharding
import jaxssp
from jaxssp import agents, envs

env, keys = envs.detour(0), jax.random.split(jax.random.key(0), 4)
seeds = jax.P("seeds")
auto, explicit = (
    jax.make_mesh((2, 2), ("seeds", "spare"), (kind, kind))
    for kind in (AxisType.Auto, AxisType.Explicit)
)
on = lambda mesh: jax.device_put(keys, NamedSharding(mesh, seeds))
mapped = lambda f: jax.jit(jax.shard_map(jax.vmap(f), mesh=auto, in_specs=seeds, out_specs=seeds))

def costs(name, env=env, **options):
    env = envs.lower_bound() if name == "levis" else env
    agent = agents.make(name, env, 10, **options)
    return lambda key: jaxssp.run(env, agent, key, 10, state=jaxssp.init(env, agent, key)).cost

one = costs("lsvi-ucb", planner="fixed-point")
expected = jax.vmap(one)(keys)
for found in jax.pmap(one)(keys), mapped(one)(on(auto)), *(
    jax.jit(jax.vmap(one))(on(mesh)) for mesh in (auto, explicit)
):
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    print(len(found.sharding.device_set))

others = [(name, {}) for name in agents._catalog.BUILT_IN] + [
    ("lsvi-ucb", {"buffer_size": 2, "planner": "fixed-point"}),
    ("oafp", {"solver": "grid"}),
    ("horizon-free", {"solver": "grid"}),
]
car = envs.mountain_car(side=6)
assert mapped(lambda key: jaxssp.run(car, agents.uniform(), key, 1).cost).eval_shape(on(auto)).shape
for name, options in others:  # A carry of the wrong type fails as it is traced.
    assert mapped(costs(name, **options)).eval_shape(on(auto)).shape == (4, 10)
"""


@pytest.mark.slow
def test_run_works_under_pmap_and_shard_map_and_on_sharded_keys():
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", SPREAD], env=variables, capture_output=True, text=True, check=False
    )
    assert done.stdout.split() == ["4"] * 4 and done.returncode == 0, done.stderr


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.slow
def test_philox_has_the_bits_of_jaxs_own(wide):
    def draws(key):
        first, second = jax.random.split(jax.random.fold_in(key, 2**31 - 1))
        bits = [jax.random.bits(first, (2, 3), kind) for kind in (jnp.uint8, jnp.uint32)]
        return bits, jax.random.uniform(second, (5,))

    words = np.random.default_rng(0).integers(2**32, size=(50, 2), dtype=np.uint32)
    with jax.enable_x64(wide):
        found = jax.vmap(lambda w: draws(philox_key(w)))(words)
        expected = jax.vmap(draws)(jax.random.wrap_key_data(words, impl="philox4x32"))
    jax.tree.map(np.testing.assert_array_equal, found, expected)
