"""Arguments for `jax.distributed.initialize`, where its defaults would miss a host or a GPU."""

import math
import re
from collections.abc import Mapping


def address_to_bind(coordinator: str) -> str:
    """Return where process 0 listens: at the given IP address, or on all interfaces for a name.

    A host may resolve its own name to an address that the others cannot reach, such as 127.0.1.1 on
    Debian.
    """
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal():
        raise ValueError(f"--coordinator must read HOST:PORT, not {coordinator!r}")
    is_address = re.fullmatch(r"localhost|[\d.]+|\[.*\]", host)
    return coordinator if is_address else f"[::]:{port}"


def own_cards(variables: Mapping[str, str]) -> list[int] | None:
    """This Slurm task's share of the cards that it sees, numbered from 0. None lets JAX choose.

    JAX would give task i card i alone. That leaves cards idle where there are fewer tasks, and
    names no card where Slurm shows each task only its own.
    """
    cards = len([card for card in variables.get("CUDA_VISIBLE_DEVICES", "").split(",") if card])
    layout = variables.get("SLURM_STEP_TASKS_PER_NODE")
    if not cards or not layout or variables.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    if _binding(variables) not in ("none", "closest"):  # The task sees only its own cards.
        return list(range(cards))
    tasks = [
        int(count)
        for count, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)  # As in "4(x2),1".
        for _ in range(int(nodes or 1))
    ][int(variables["SLURM_NODEID"])]

    # Tasks that see the same cards form a group: the whole node, or under "closest" one socket.
    # Slurm fills the sockets one by one or deals tasks out in turn. Either way, the tasks of a
    # group get different places.
    groups = max(int(variables.get("SLURM_GPUS_ON_NODE", cards)) // cards, 1)
    sharers, task = math.ceil(tasks / groups), int(variables["SLURM_LOCALID"])
    place = (task + task // math.lcm(groups, sharers)) % sharers
    return list(range(place % cards, cards, sharers))


def _binding(variables: Mapping[str, str]) -> str:
    """The kind of `--gpu-bind` in force, such as "none", "closest", "per_task" or "map_gpu".

    Slurm 24.11 reports it in SLURM_TRES_BIND. Slurm 22.05 does in SLURM_GPU_BIND, but leaves out
    the binding that `--gpus-per-task` implies.
    """
    bindings = f"{variables.get('SLURM_TRES_BIND', '')}+gpu:{variables.get('SLURM_GPU_BIND', '')}"
    if found := re.search(r"\bgpu:(?:verbose,)?(\w+)", bindings.lower()):
        return found[1]
    return "per_task" if "SLURM_GPUS_PER_TASK" in variables else "none"
