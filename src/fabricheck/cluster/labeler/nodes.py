"""Reading the nodes' labels, and carrying out a plan for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fabricheck.cluster.kubernetes.client import Client
from fabricheck.cluster.kubernetes.kinds import NODES
from fabricheck.model.codec import Json
from fabricheck.topology.label_nodes import RUN_ANNOTATION, LabelledNode, labelled_node
from fabricheck.topology.label_plan import LabelPlan, differences


def read_nodes(client: Client, selector: str) -> list[LabelledNode]:
    """Every node of the cluster. The server says which of them the selector takes."""
    selected = _list(client, selector, selected=True)
    return list((_list(client, "", selected=False) | selected if selector else selected).values())


def write_labels(
    client: Client, nodes: Sequence[LabelledNode], plan: LabelPlan, selector: str
) -> dict[str, str]:
    """One patch for each node that differs, so none is ever between two values. Gives the failures."""
    planned = {node.name: node for node in nodes}

    def revise(manifest: Json) -> Json | None:
        node = labelled_node(manifest, selected=True)
        before = planned[node.name]
        if (node.uid, node.guids) != (before.uid, before.guids):
            return None  # another machine has taken the name, and the plan does not speak of it
        return _patch(node, plan.wanted[node.name], selector)

    patches = {name: _patch(planned[name], wanted, selector) for name, wanted in plan.wanted.items()}
    errors = client.patch_many(
        NODES, {name: patch for name, patch in patches.items() if patch}, revise=revise
    )
    return {name: error.detail for name, error in errors.items() if error.status != 404}


def _list(client: Client, selector: str, *, selected: bool) -> dict[str, LabelledNode]:
    nodes = (
        labelled_node(one, selected=selected) for one in client.list(NODES, selector, metadata_only=True)
    )
    return {node.name: node for node in nodes}


def _patch(node: LabelledNode, wanted: Mapping[str, str], selector: str) -> Json | None:
    labels = {change.label: change.new for change in differences(node, wanted)}
    if not labels:
        return None
    mark = {RUN_ANNOTATION: selector if wanted else None}
    return {"metadata": {"resourceVersion": node.version, "labels": labels, "annotations": mark}}
