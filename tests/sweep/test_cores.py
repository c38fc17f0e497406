"""The cores of a machine change no bit of a sweep."""

import os
import subprocess
import sys

import jax
import pytest

SWEEP = """
import hashlib
import jax
import jaxssp
from jaxssp import agents, envs
env = envs.mountain_car({features})
agent = agents.make("{name}", env, {episodes})
result = jaxssp.sweep(env, agent, {seeds}, {episodes}, keep_state=True)
arrays = jax.tree.leaves((result.cost, result.agent_state))
print(hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest())
"""
TRACES = """
import jax
import numpy as np
from jaxssp._core._numerics import diagonal_sum
for matrix in np.random.default_rng(0).random((8, 256, 256), np.float32):
    total = jax.jit(diagonal_sum)(matrix).item()
    np.testing.assert_allclose(total, np.trace(matrix, dtype=float), rtol=1e-6)
    print(total)
"""
UNPROMISED = pytest.mark.xfail(
    jax.__version_info__ >= (0, 11),
    reason="A later XLA rounds the network's steps by the number of cores: see docs/engines.md.",
    raises=AssertionError,
)


def output_on(threads, program):
    sizes = {"NPROC": threads, "OPENBLAS_NUM_THREADS": threads}  # XLA reads the first.
    return subprocess.check_output([sys.executable, "-c", program], env=os.environ | sizes)


# These two agents have the longest sums and the largest factorizations, which threads would split.
@pytest.mark.parametrize(
    ("name", "features", "seeds", "episodes"),
    [
        ("lsvi-adaptive", "'radial', 24", 1, 2),
        pytest.param("lsvi-neural", "'raw'", 4, 20, marks=UNPROMISED),
    ],
)
@pytest.mark.slow
def test_a_seed_has_the_same_bits_on_one_thread_and_on_many(name, features, seeds, episodes):
    program = SWEEP.format(name=name, features=features, seeds=seeds, episodes=episodes)
    assert output_on("16", program) == output_on("1", program)


@pytest.mark.slow
def test_a_large_trace_has_the_same_bits_on_one_thread_and_on_many():
    assert output_on("16", TRACES) == output_on("1", TRACES)
