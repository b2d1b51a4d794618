from __future__ import annotations

import copy
import dataclasses

import pytest

from fabricheck.model.codec import decode, encode
from fabricheck.model.node import Detection, Gid
from tests.node.outcomes import Outcome
from tests.node.trees import roce_node


def test_a_record_behaves_as_a_frozen_dataclass():
    gid = Gid(3, netdev="net1", address="10.0.0.1")
    assert dataclasses.astuple(gid) == (3, "10.0.0.1", None, "net1")
    assert repr(gid) == "Gid(index=3, address='10.0.0.1', roce_version=None, netdev='net1')"
    assert dataclasses.replace(gid, index=5) == gid.but(index=5) != gid
    assert len({gid, copy.deepcopy(gid)}) == 1
    with pytest.raises(AttributeError):
        gid.index = 4


@pytest.mark.parametrize(
    ("values", "named"),
    [((1,), {}), ((1, "a"), {"index": 2}), ((1, "a"), {"x": 2}), ((1, "a", 2, "b", 3), {})],
)
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError):
        Gid(*values, **named)


def test_records_pass_through_json(tmp_path):
    node = Outcome(roce_node(tmp_path)).node
    assert decode(Detection, encode(node)) == node
    assert decode(Detection, {"host": "a"}) == Detection("a")
