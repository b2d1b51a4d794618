"""`label` against nodes that are kept in memory; test_label_on_cluster has the real API server."""

import json

import pytest

from tests.fabric.fabrics import fat_tree
from tests.node.trees import Tree, infiniband_node
from tests.schedulers.kubernetes.api.stand_in import api_server
from tests.support import doc_commands

PLANT = fat_tree(hosts=8, rails=2, per_leaf=2, pod=2)
SHARP = "SwitchName=a Nodes=0x155dfffd341acb,0x2\nSwitchName=b Nodes=0x3\nSwitchName=c Switches=a,b\n"


def holds(term, labels):
    key, sign, value = term.partition("=")
    return (labels.get(key.rstrip("!")) == value) != key.endswith("!") if sign else key in labels


class Nodes:
    def __init__(self):
        self.all, self.patched, self.before_patch = {}, [], lambda name: None

    def add(self, name, guids=None, **labels):
        annotations = {"ib/hca-guids": guids} if guids else {}
        self.all[name] = {
            "name": name,
            "uid": name,
            "labels": {"agentpool": "gpu", **labels},
            "annotations": annotations,
        }

    def labels(self, key="ib/torset"):
        return {name: meta["labels"][key] for name, meta in self.all.items() if key in meta["labels"]}

    def answer(self, asked):
        name = asked.path.removeprefix("/api/v1/nodes").strip("/")
        if not name:
            terms = list(filter(None, asked.query.get("labelSelector", "").split(",")))
            found = [{"metadata": m} for m in self.all.values() if all(holds(t, m["labels"]) for t in terms)]
            return 200, {"metadata": {}, "items": found}
        if asked.method == "PATCH" and (refusal := self.before_patch(name)):
            return refusal
        if name not in self.all:
            return 404, {"message": "not found"}
        if asked.method == "PATCH":
            self.patched.append(name)
            for field in ("labels", "annotations"):
                merged = self.all[name][field] | asked.body["metadata"].get(field, {})
                self.all[name][field] = {key: value for key, value in merged.items() if value is not None}
        return 200, {"metadata": self.all[name]}


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    cluster = Nodes()
    for number in range(1, 9):
        cluster.add(f"gpu{number:04}")
    (tmp_path / "fabric.txt").write_text(PLANT.text())
    monkeypatch.chdir(tmp_path)
    with api_server(tmp_path, cluster.answer) as kubeconfig:
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        yield cluster


def test_dry_run_then_labels_then_nothing_then_removal(fabricheck, nodes):
    nodes.add("cpu1", agentpool="cpu")
    nodes.add("lost", **{"ib/torset": "torset-09"})
    flags = ("--selector", "agentpool=gpu")
    shown = fabricheck("label", "fabric.txt", *flags, "--dry-run").stdout
    assert (
        "gpu0003: +ib/torset=torset-01, +ib/tier-2=tier2-00" in shown
        and "lost: -ib/torset=torset-09" in shown
    )
    assert not nodes.patched and shown.endswith("WARN: 9 nodes would change; nothing was written\n")

    result = json.loads(fabricheck("label", "fabric.txt", *flags, "--format", "json").stdout)
    assert (result["unmatched"], result["torsets"]["torset-03"]) == (["lost"], ["gpu0007", "gpu0008"])
    assert list(nodes.labels().values()) == [f"torset-{n // 2:02}" for n in range(8)]
    assert list(nodes.labels("ib/tier-2").values()) == ["tier2-00"] * 4 + ["tier2-01"] * 4
    assert fabricheck("label", "fabric.txt", *flags, "--strict").exit_code == 1 and len(nodes.patched) == 9

    assert fabricheck("label", "--remove").exit_code == 0
    assert all(
        list(meta["labels"]) == ["agentpool"] and not meta["annotations"] for meta in nodes.all.values()
    )


def test_azures_annotations_name_the_hosts_of_a_sharp_file(fabricheck, nodes):
    nodes.all.clear()
    nodes.add("vm0", "0x155dfffd341acb, 0x0c42a10300000001")
    nodes.add("vm1", " 0x0000000000000003")
    assert fabricheck("label", "-", stdin=SHARP).exit_code == 0
    assert nodes.labels() == {"vm0": "torset-00", "vm1": "torset-01"}


@pytest.mark.parametrize(
    ("text", "status", "reason"),
    [
        (PLANT.text()[:3000], 3, "truncated"),
        ("hello\n", 2, "not a topology"),
        (fat_tree(hosts=8, name="other").text(), 3, "none of the selected nodes"),
        (fat_tree(hosts=2).text(), 3, "looks partial"),
    ],
    ids=["truncated", "nonsense", "another cluster", "most nodes missing"],
)
def test_a_failed_or_partial_topology_changes_nothing(fabricheck, nodes, text, status, reason):
    fabricheck("label", "fabric.txt")
    result = fabricheck("label", "-", stdin=text)
    assert (result.exit_code, len(nodes.patched)) == (status, 8) and reason in result.stderr


def test_allow_partial_leaves_the_missing_nodes_as_they_are(fabricheck, nodes):
    fabricheck("label", "fabric.txt")
    before = nodes.labels()
    assert fabricheck("label", "-", "--allow-partial", stdin=fat_tree(hosts=2).text()).exit_code == 0
    assert nodes.labels() == before


def test_nodes_that_vanish_are_replaced_or_refuse(fabricheck, nodes):
    def interfere(name):
        if name == "gpu0001":
            del nodes.all[name]
        if name == "gpu0002":
            nodes.all[name]["uid"] = "another machine"
            return 409, {"message": "modified"}
        return name == "gpu0003" and (422, {"message": "denied by a policy"})

    nodes.before_patch = interfere
    result = fabricheck("label", "fabric.txt")
    assert result.exit_code == 1 and "gpu0003: its labels could not be changed: denied" in result.stdout
    assert sorted(nodes.labels()) == [f"gpu{n:04}" for n in range(4, 9)]


def test_a_number_that_another_pool_took_meanwhile_is_given_up(fabricheck, nodes):
    nodes.before_patch = lambda _: nodes.add("rival", agentpool="other", **{"ib/torset": "torset-00"})
    assert fabricheck("label", "fabric.txt", "--selector", "agentpool=gpu").exit_code == 0
    assert [name for name, value in nodes.labels().items() if value == "torset-00"] == ["rival"]
    assert nodes.labels()["gpu0001"] == nodes.labels()["gpu0002"] == "torset-04"


def test_annotate(fabricheck, nodes, tmp_path):
    tree = Tree(tmp_path / "node")
    flags = ("label", "--annotate", "--root", tree.root, "--node")
    nodes.add("vm0", "0x155dfffd341acb")
    assert fabricheck(*flags, "vm0").exit_code == 1
    tree.infiniband("mlx5_0", guid=0x155DFFFD341ACB)
    assert fabricheck(*flags, "vm0").exit_code == 0 and not nodes.patched
    tree.infiniband("mlx5_1", guid=2, state="DOWN")
    tree.roce("mlx5_2", "net1")
    fabricheck(*flags, "vm0")
    assert nodes.all["vm0"]["annotations"] == {"ib/hca-guids": "0x00155dfffd341acb,0x0000000000000002"}
    fabricheck(*flags, "vm0", "--remove")
    assert not nodes.all["vm0"]["annotations"] and "no node named vm9" in fabricheck(*flags, "vm9").stderr


def test_the_guides_commands_run(fabricheck, nodes, tmp_path):
    nodes.add("gpu01")
    on_a_node = ["--root", infiniband_node(tmp_path / "node").root]
    commands = [one for one in doc_commands("labels.md") if one[0] == "label" and "--watch" not in one]
    assert len(commands) >= 3
    for command in commands:
        assert fabricheck(*command, *on_a_node).exit_code == 0, command


def test_a_node_that_leaves_the_pool_loses_its_labels(fabricheck, nodes):
    def label(selector="agentpool=gpu"):
        assert fabricheck("label", "fabric.txt", "--selector", selector).exit_code == 0
        return set(nodes.labels()) | set(nodes.labels("ib/tier-2"))

    nodes.add("theirs", agentpool="other", **{"ib/torset": "torset-40"})
    everyone = label()
    leavers = [f"gpu{number:04}" for number in range(1, 7)]
    for name in leavers:
        nodes.all[name]["labels"]["agentpool"] = "repair"
    assert label() == everyone - set(leavers) and not nodes.all["gpu0001"]["annotations"]
    assert label("agentpool=repair") == everyone == label()
    for name in ("gpu0007", "gpu0008"):
        del nodes.all[name]["labels"]["agentpool"]
    assert label() == {*leavers, "theirs"}


def test_a_selector_for_unlabelled_nodes_does_not_take_its_labels_back(fabricheck, nodes):
    for _ in range(2):
        fabricheck("label", "fabric.txt", "--selector", "ib/torset!=torset-00")
        assert len(nodes.labels()) == 8
