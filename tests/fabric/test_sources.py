import json

import pytest

from fabricheck.fabric.readers.guid_map import read_guid_map
from fabricheck.fabric.rules.judge import faulty_hosts, judge_topology
from fabricheck.fabric.sources import topology_from_text
from fabricheck.formats.yaml_text import to_yaml
from fabricheck.model.errors import InputError

# A host is missing from the first leaf, and each switch above lists its parent too, as sharp_cmd does.
SHARP = """\
SwitchName=ibsw1 Nodes=0xa1
SwitchName=ibsw2 Nodes=0xa2,0xb2
SwitchName=ibsw3 Nodes=0xa3,0xb3
SwitchName=ibsw4 Switches=ibsw1,ibsw2,ibsw3,ibsw8
SwitchName=ibsw5 Nodes=0xc1
SwitchName=ibsw6 Nodes=0xc2
SwitchName=ibsw7 Nodes=0xc3
SwitchName=ibsw8 Switches=ibsw4,ibsw5,ibsw6,ibsw7
"""
GUIDS = {int(f"{host}{rail}", 16): host for host in "abc" for rail in (1, 2, 3)}
LABELS = [
    ("cloud.google.com/gce-topology-", "subblock", "block"),
    ("topology.k8s.aws/network-node-layer-", "3", "2"),
    ("oci.oraclecloud.com/rdma.", "local_block_id", "network_block_id"),
    ("ib.coreweave.cloud/", "leafgroup", "superpod"),
    ("backend.coreweave.cloud/", "leafgroup", "superpod"),
    ("topology.nebius.com/", "tier-1", "tier-2"),
    ("fabric.topograph.run/", "tier-0", "tier-1"),
    ("network.topology.nvidia.com/", "leaf", "spine"),
    ("ib/", "torset", "tier-2"),
]


def node_list(**labels):
    return {
        "kind": "List",
        "items": [{"kind": "Node", "metadata": {"name": n, "labels": its}} for n, its in labels.items()],
    }


def groups(topology):
    return [sorted("".join(hosts) for hosts in tier.values()) for tier in topology.tiers]


@pytest.mark.parametrize("kind", ["node", "NODE", "Node.", "Node ", "Nodes", "Ndoe", "Nod", "\uff2eode"])
def test_a_node_of_a_misspelt_kind_is_not_left_out_in_silence(kind):
    listed = node_list(a={"ib/torset": "1"}, b={"ib/torset": "1"})
    listed["items"][1]["kind"] = kind
    with pytest.raises(InputError, match="item 2 has the kind"):
        topology_from_text(json.dumps(listed))


def test_other_kinds_may_stand_among_nodes_but_a_node_needs_its_name():
    listed = node_list(a={"ib/torset": "1"})
    listed["items"] += [{"kind": kind, "metadata": {"name": "x"}} for kind in ("Pod", "NodePool", "CSINode")]
    assert groups(topology_from_text(json.dumps(listed))) == [["a"]]
    listed["items"].append({"kind": "Node", "metadata": {}})
    with pytest.raises(InputError, match=r"item 5 has no metadata\.name"):
        topology_from_text(json.dumps(listed))


def test_a_block_that_lost_its_name_is_a_gap():
    assert "has no name" in topology_from_text("BlockName=\nBlockName=b Nodes=n[1-2]\n").gaps[0]


def test_a_note_of_two_lines_in_a_table_of_guids():
    table = 'host,note,guid\ngpu1,"new card,\nsince May",0x0002c90300000021\ngpu2,,0x0002c90300000031\n'
    assert list(read_guid_map(table, "guids.csv").values()) == ["gpu1", "gpu2"]


def test_sharp_with_a_guid_map():
    assert groups(topology_from_text(SHARP, guids=GUIDS))[0] == ["ab", "c"]
    assert "ibsw8" in topology_from_text(SHARP.rpartition("SwitchName")[0], guids=GUIDS).gaps[0]
    with pytest.raises(InputError, match="--guids"):
        topology_from_text(SHARP)


@pytest.mark.parametrize(
    "text",
    [
        "n1: 0x155dfffd33ff33\nn1: 0x00155DFFFD33FF34\n",
        "host,guid\nn1,0x155dfffd33ff33,0x155dfffd33ff34\n",
        "00155dfffd33ff33 n1\n0015:5dff:fd33:ff34 n1 # second\n",
        "n1: \tPort GUID: 0x00155dfffd33ff33\nn1: fe80:0000:0000:0000:0015:5dff:fd33:ff34\n",
        "n1:\n  - 0x155dfffd33ff33\n  - 0x155dfffd33ff34\n",
        '{"n1": ["0x155dfffd33ff33", "0x155dfffd33ff34"]}',
        '{"metadata": {"name": "n1", "annotations": {"ib/hca-guids": "0x155dfffd33ff33, 0x155dfffd33ff34"}}}',
    ],
)
def test_guid_maps(text):
    assert read_guid_map(text, "map") == {0x155DFFFD33FF33: "n1", 0x155DFFFD33FF34: "n1"}


@pytest.mark.parametrize(("text", "why"), [("a: 0x1\nb: 0x01", "both a and b"), ("hello", "maps no GUID")])
def test_bad_guid_maps(text, why):
    with pytest.raises(InputError, match=why):
        read_guid_map(text, "map")


@pytest.mark.parametrize(
    ("unlisted", "unplugged", "expected"),
    [("b", "", {"b": "unknown"}), ("", "b", {"b": "fail"}), ("b", "c", {"b": "fail", "c": "fail"})],
)
def test_a_gap_in_the_guid_map_is_no_missing_cable(unlisted, unplugged, expected):
    guids = {int(f"{host}{rail}", 16): host for host in "abcdef" for rail in (1, 2, 3, 4)}
    text = "SwitchName=ibsw5 Switches=ibsw1,ibsw2,ibsw3,ibsw4\n"
    for rail in (1, 2, 3, 4):
        plugged = (f"0x{host}{rail}" for host in "abcdef" if (host, rail) != (unplugged, 2))
        text += f"SwitchName=ibsw{rail} Nodes={','.join(plugged)}\n"
    guids.pop(int(f"{unlisted}2", 16), None)
    topology = topology_from_text(text, guids=guids)
    levels = {f.subject: f.level for f in judge_topology(topology) if f.id == "cabling.missing-rail"}
    assert levels == expected
    assert faulty_hosts(topology) == set(expected)


def test_sharp_cut_within_a_guid():
    text = "SwitchName=ibsw1 Nodes=" + ",".join(f"0x155d{number:04x}" for number in range(12))
    assert not topology_from_text(text, guids={0x155D0000: "a"}).gaps
    assert topology_from_text(text[:-3], guids={0x155D0000: "a"}).gaps


def test_hosts_restricts_saved_tiers():
    saved = {"schema": 1, "torsets": {"t0": ["a", "b"], "t1": ["c"]}, "tiers": [{"top": ["a", "b", "c"]}]}
    assert groups(topology_from_text(json.dumps(saved), hosts="a")) == [["a"], ["a"]]


def test_a_slurm_tree_of_uneven_depth():
    text = """# switches
    switchname=s0 nodes=a,b  # first
    SwitchName=s1 Nodes=c LinkSpeed=100
    SwitchName=s2 Level=0 Nodes=d
    SwitchName=mid Level=1 Nodes=a,b,c Switches=s[0-1]
    SwitchName=top \\
        Switches=mid,s2
    """
    assert groups(topology_from_text(text)) == [["ab", "c", "d"], ["abc", "d"], ["abcd"]]


def test_slurm_blocks_pair_up():
    text = "".join(f"BlockName=b{n} Nodes={host}\n" for n, host in enumerate("abcd")) + "BlockSizes=1,2\n"
    assert groups(topology_from_text(text)) == [["a", "b", "c", "d"], ["ab", "cd"], ["abcd"]]


@pytest.mark.parametrize(("prefix", "near", "far"), LABELS)
def test_node_labels(prefix, near, far):
    places = {"a": "xp", "b": "xp", "c": "yp", "d": "xq"}  # x under q is another x
    nodes = node_list(**{n: {prefix + near: at[0], prefix + far: at[1]} for n, at in places.items()}, cpu={})
    for text in json.dumps(nodes, indent=1), to_yaml(nodes):
        topology = topology_from_text(f"$ kubectl get nodes\n{text}\n$ ")
        assert groups(topology) == [["ab", "c", "d"], ["abc", "d"], ["abcd"]]
        assert (topology.labels, topology.unplaced_hosts) == ((prefix + near, prefix + far), ("cpu",))


def test_nvlink_domains_alone_or_within_a_block():
    cliques = {"a": "u.1", "b": "u.1", "c": "u.2"}
    for more in {}, {"cloud.google.com/gce-topology-block": "one"}:
        nodes = node_list(**{n: {"nvidia.com/gpu.clique": clique, **more} for n, clique in cliques.items()})
        assert groups(topology_from_text(json.dumps(nodes))) == [["ab", "c"], ["abc"]]


def test_torset_labels_keep_their_names():
    text = "NAME STATUS LABELS\na Ready ib/torset=torset-07,kubernetes.io/hostname=a\n"
    assert topology_from_text(text).torsets == {"torset-07": ("a",)}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "is empty"),
        ("hello", "is not a topology"),
        ('{"items": [{"metadata"', "truncated"),
        ('{"a":' * 100_000, "nested too deeply"),
        (
            json.dumps(node_list(a={"oci.oraclecloud.com/rdma.local_block_id": "no-imds-data"})),
            "none of the 1 nodes",
        ),
        ('{"schema": 1, "torsets": {}, "fabrics": [{}]}', "not a whole saved topology"),
        ("SwitchName=a Nodes=n\nSwitchName=b Switches=c\nSwitchName=c Switches=b", "cycle"),
        ("SwitchName=a Nodes=n\nSwitchName=a Nodes=m", "twice"),
        ("SwitchName=a Nodes=n[1-999999999]", "more than"),
        ("## Summary: 3 nodes checked, 0 bad nodes found", "counters alone"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_is_refused_with_the_reason(text, why):
    with pytest.raises(InputError, match=why):
        topology_from_text(text)


def test_a_switch_with_no_nodes_is_a_cut_only_at_the_end():
    lines = ["SwitchName=a Nodes=n[1-2]", "SwitchName=empty Nodes=", "SwitchName=top Switches=a,empty"]
    whole = topology_from_text("\n".join(lines))
    assert (whole.torsets, whole.gaps) == ({"torset-00": ("n1", "n2")}, ())
    assert topology_from_text("\n".join(lines[:2])).gaps
