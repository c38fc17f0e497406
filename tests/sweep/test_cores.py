"""The cores of a machine change no bit of a sweep."""

import os
import subprocess
import sys

import pytest

# These two agents have the longest sums and the largest factorizations, which threads would split.
SWEEPS = """
import hashlib
import jax
import jaxssp
from jaxssp import agents, envs
for name, env, seeds, episodes in (
    ("lsvi-neural", envs.mountain_car("raw"), 4, 20),
    ("lsvi-adaptive", envs.mountain_car("radial", 24), 1, 2),
):
    result = jaxssp.sweep(env, agents.make(name, env, episodes), seeds, episodes, keep_state=True)
    arrays = jax.tree.leaves((result.cost, result.agent_state))
    print(name, hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest())
"""


def hashes_on(threads):
    sizes = {"NPROC": str(threads), "OPENBLAS_NUM_THREADS": str(threads)}  # XLA reads the first.
    command = [sys.executable, "-c", SWEEPS]
    return subprocess.check_output(command, env=os.environ | sizes, text=True).splitlines()


@pytest.mark.slow
def test_a_seed_has_the_same_bits_on_one_thread_and_on_many():
    alone = hashes_on(1)
    assert len(alone) == 2
    assert hashes_on(16) == alone
