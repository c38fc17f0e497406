"""What the command tells JAX of a cluster. No job is formed."""

import pytest

from jaxssp._cli import _cluster


@pytest.mark.parametrize(
    "given, bound",
    [
        ("node-1:1234", "[::]:1234"),
        ("localhost:1234", "localhost:1234"),
        ("127.0.0.1:1234", "127.0.0.1:1234"),
        ("[::1]:1234", "[::1]:1234"),
    ],
)
def test_a_coordinator_that_is_named_listens_wherever_the_name_may_lead(given, bound):
    assert _cluster.address_to_bind(given) == bound


def test_a_coordinator_needs_a_port():
    with pytest.raises(ValueError, match="HOST:PORT"):
        _cluster.address_to_bind("node-1")


@pytest.mark.parametrize(
    "layout, node, task, more, cards",
    [
        ("1", 0, 0, {}, [0, 1, 2, 3]),
        ("4(x2)", 1, 2, {}, [2]),
        ("4(x2),2", 2, 1, {}, [1, 3]),
        ("8", 0, 5, {}, [1]),
        ("2", 0, 1, {"SLURM_GPUS_PER_TASK": "4"}, [0, 1, 2, 3]),
        ("1", 0, 0, {"JAX_LOCAL_DEVICE_IDS": "2"}, None),
        ("1", 0, 0, {"CUDA_VISIBLE_DEVICES": ""}, None),
        ("", 0, 0, {}, None),
    ],
)
def test_slurms_tasks_share_all_of_a_nodes_cards(layout, node, task, more, cards):
    variables = {
        "CUDA_VISIBLE_DEVICES": "4,5,6,7",
        "SLURM_STEP_TASKS_PER_NODE": layout,
        "SLURM_NODEID": str(node),
        "SLURM_LOCALID": str(task),
    }
    assert _cluster.own_cards(variables | more) == cards


def cards_taken(seen, **more):
    """The node's cards that each task takes, if task i sees the cards `seen[i]`."""
    taken = []
    for task, cards in enumerate(seen):
        variables = {
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(cards)))),  # As cgroups renumber.
            "SLURM_GPUS_ON_NODE": str(len(set("".join(seen)))),
            "SLURM_STEP_TASKS_PER_NODE": f"{len(seen)}(x2)",
            "SLURM_NODEID": "1",
            "SLURM_LOCALID": str(task),
        } | {f"SLURM_{name}": value for name, value in more.items()}
        taken.append("".join(cards[place] for place in _cluster.own_cards(variables)))
    return taken


@pytest.mark.parametrize(
    "binding, seen, taken",
    [
        ("none", "abcd abcd abcd abcd", "a b c d"),
        ("verbose,none", "abcd abcd", "ac bd"),
        ("per_task:2", "ab cd", "ab cd"),
        ("verbose,per_task:2", "ab cd", "ab cd"),
        ("single:2", "a a b b", "a a b b"),
        ("map_gpu:3,2,1,0", "d c b a", "d c b a"),
        ("mask_gpu:0x7,0x8", "abc d", "abc d"),
        ("closest", "d c b a", "d c b a"),
        ("closest", "ab cd", "ab cd"),
        ("closest", "abcd abcd", "ac bd"),
    ],
)
@pytest.mark.parametrize("per_task", [{}, {"GPUS_PER_TASK": "1"}])
def test_a_task_takes_the_cards_that_are_bound_to_it(binding, seen, taken, per_task):
    for variables in (
        {"GPU_BIND": binding},
        {"TRES_BIND": f"gres/gpu:{binding}"},
        {"TRES_BIND": f"gres/nic:none+gres/gpu:{binding}", "GPU_BIND": "single:1"},
    ):
        assert cards_taken(seen.split(), **variables, **per_task) == taken.split()


@pytest.mark.parametrize("sockets, each", [(2, 2), (2, 3), (2, 4), (4, 2)])
def test_tasks_on_one_socket_divide_its_closest_cards(sockets, each):
    cards = "abcdefgh"[: sockets * each]
    near = [cards[first : first + each] for first in range(0, len(cards), each)]
    for seen in near * each, sorted(near * each):  # Dealt out in turn, and socket by socket.
        assert sorted(cards_taken(seen, GPU_BIND="closest")) == list(cards)
