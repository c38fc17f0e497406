"""What JAX must be told to form a job, where its own choice would leave out a host or a card."""

import re
from collections.abc import Mapping


def address_to_bind(coordinator: str) -> str:
    """Where process 0 listens: at the address that was given, or for a name, at all of its own.

    A host's own name need not lead it where it leads the others. On Debian it is 127.0.1.1.
    """
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal():
        raise ValueError(f"--coordinator must read HOST:PORT, not {coordinator!r}")
    is_address = re.fullmatch(r"localhost|[\d.]+|\[.*\]", host)
    return coordinator if is_address else f"[::]:{port}"


def own_cards(variables: Mapping[str, str]) -> list[int] | None:
    """This Slurm task's share of the cards that it sees. None leaves the choice to JAX, which
    gives each task one."""
    cards = len([card for card in variables.get("CUDA_VISIBLE_DEVICES", "").split(",") if card])
    layout = variables.get("SLURM_STEP_TASKS_PER_NODE")
    if not cards or not layout or variables.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    if "SLURM_GPUS_PER_TASK" in variables:  # It sees only its own.
        return list(range(cards))
    tasks = [
        int(count)
        for count, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)  # As in "4(x2),1".
        for _ in range(int(nodes or 1))
    ][int(variables["SLURM_NODEID"])]
    return list(range(int(variables["SLURM_LOCALID"]) % cards, cards, tasks))
