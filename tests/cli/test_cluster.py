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
