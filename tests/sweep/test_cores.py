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
UNPROMISED = pytest.mark.xfail(
    jax.__version_info__ >= (0, 11),
    reason="A later XLA rounds the network's steps by the number of cores: see docs/engines.md.",
    raises=AssertionError,
)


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

    def hash_on(threads):
        sizes = {"NPROC": threads, "OPENBLAS_NUM_THREADS": threads}  # XLA reads the first.
        return subprocess.check_output([sys.executable, "-c", program], env=os.environ | sizes)

    assert hash_on("16") == hash_on("1")
