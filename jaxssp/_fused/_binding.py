"""Which jobs the kernel serves, and calling it from JAX."""

import ctypes
import dataclasses
import functools
import re
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._linalg import diagonal_blocks
from jaxssp._core._stored import by_path
from jaxssp._core._tree import in_default_float, is_wide
from jaxssp._fused import _build
from jaxssp._fused._agents import AGENTS, KernelAgent, entry_for
from jaxssp._fused._build import BuildError, Variant
from jaxssp._rollout._loop import Job, Progress, Stream
from jaxssp.envs._base import TableReference
from jaxssp.envs._finite import FiniteEnv

MAX_DIM = {"cpu": 64, "gpu": 32}
"""The largest d of the kernel, since each thread keeps a few d × d matrices on its stack."""

FASTER_UP_TO = {"cpu": 2**19, "gpu": 2**15}
"""The largest S·A·d at which the kernel beats JAX, which works on many states at once.

The choice ignores the number of seeds, so that adding seeds changes no seed's result.
"""

_MATRICES = re.compile(r"\.(gram\.\w+|root|whiten)$")
_BUILDING = threading.Lock()


def obstacle(job: Job, device: Any) -> str | None:
    """Why the kernel cannot run `job`, or None if it can."""
    env, agent = job.env, job.agent
    entry, name = entry_for(agent), agent.settings()["name"]
    if entry is None:
        known = " and ".join(entry.header.replace("_", "-") for entry in AGENTS)
        return f"it runs {known} with their variants, not {name}"
    if option := entry.unknown_option(agent):
        return f"it does not know the option {option} of {name}"
    if type(env) is not FiniteEnv or type(job.reference) not in (TableReference, type(None)):
        return "it needs a finite problem"
    if env.space.structure.kind == "one-hot":
        return "it needs a table of features, and this problem's are one-hot"
    if env._noise is not None:
        return "cost noise is a JAX function, which it cannot call"
    if env.num_states > agent.settings()["buffer_size"]:
        return f"it needs buffer_size to be at least the {env.num_states:,} states"
    if device.platform != "cpu" and "cuda" not in device.client.platform_version.lower():
        return f"it runs on CPUs and NVIDIA GPUs, not on {device.device_kind}"
    if env.dim > MAX_DIM[device.platform]:
        return f"it takes d ≤ {MAX_DIM[device.platform]} on this device, not {env.dim}"
    return None


def is_faster(job: Job, device: Any) -> bool:
    """Whether the kernel is the better engine for a job that it can run."""
    return job.env.space.planning_size <= FASTER_UP_TO[device.platform]


@dataclasses.dataclass(frozen=True)
class Kernel:
    """One compiled variant, registered with XLA."""

    name: str
    variant: Variant
    library: ctypes.CDLL = dataclasses.field(compare=False)
    entry: KernelAgent = dataclasses.field(compare=False)

    def advance(self, job: Job, streams: Array, progress: Progress, seconds: Array) -> Progress:
        """Advance each seed of a tile for about `seconds`, as the rollout's `advance` does."""
        entry = self.entry
        agent = job.agent if job.lane_agents is None else job.lane_agents
        by_seed = jax.tree.map(lambda leaf: jnp.full(len(streams), leaf, float), agent)
        agent = entry.prepared(by_seed, job.env.space)
        flags = {f"{name}={agent.settings()[name]}": True for name in entry.words}
        env: Any = job.env
        space = dataclasses.replace(env.space, table=env.space.table)  # Features of pairs, in full.
        env = dataclasses.replace(env, space=space, _exact=None, _chances=None, _hub_chances=None)
        job = in_default_float(dataclasses.replace(job, agent=agent, env=env, lane_agents=None))
        changed = _rooted("progress", progress)
        in_blocks = [path for path, x in changed.items() if _MATRICES.search(path) and x.ndim == 4]
        changed |= {path: _whole(changed[path]) for path in in_blocks}
        arrays = changed | _rooted("job", job) | {"seconds": seconds}
        for stream in Stream:
            arrays[f"{stream.name.lower()}_keys"] = streams[:, stream]
        seeds, layers = len(streams), entry.layers(progress.state.agent_state)
        workspace = jax.ShapeDtypeStruct((self.library.workspace_bytes(seeds, layers),), np.uint8)
        call = jax.ffi.ffi_call(
            self.name,
            [*changed.values(), workspace],
            input_output_aliases={place: place for place in range(len(changed))},
        )
        *leaves, _ = call(
            *arrays.values(),
            **{path: np.int64(place) for place, path in enumerate(arrays)},
            **flags,
        )
        changed = dict(zip(changed, leaves, strict=True))
        changed |= {path: diagonal_blocks(changed[path], env.num_actions) for path in in_blocks}
        return jax.tree.unflatten(jax.tree.structure(progress), changed.values())


def _whole(blocks: Array) -> Array:
    """[seeds, d, d] The block-diagonal matrices of `blocks`. The kernel takes only whole ones."""
    return jax.vmap(lambda each: jax.scipy.linalg.block_diag(*each))(blocks)


def _rooted(root: str, tree: Any) -> dict[str, Array]:
    return {root + path: leaf for path, leaf in by_path(tree).items()}


def kernel_for(job: Job, device: Any, *, own_problems: bool) -> Kernel:
    """The kernel for a job without an `obstacle`. Raises BuildError if it cannot be compiled."""
    env: Any = job.env
    entry = entry_for(job.agent)
    assert entry is not None
    gpu = None if device.platform == "cpu" else f"sm_{device.compute_capability.replace('.', '')}"
    sizes = env.num_states, env.num_actions, env.dim
    with _BUILDING:
        found = _registered(Variant(is_wide(), *sizes, own_problems, gpu, entry.header))
    if isinstance(found, BuildError):
        raise found
    return found


@functools.cache
def _registered(variant: Variant) -> Kernel | BuildError:
    """Build `variant` and register it with XLA. An error is returned, so that it is cached too."""
    try:
        name, library = _build.load(variant)
    except BuildError as error:
        return error
    library.workspace_bytes.restype = ctypes.c_size_t
    platform = "cpu" if variant.architecture is None else "CUDA"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library.advance_tile), platform)
    return Kernel(
        name, variant, library, next(entry for entry in AGENTS if entry.header == variant.agent)
    )
