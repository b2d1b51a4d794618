"""What is right and wrong with one node's ports and its start-up interface."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from fabricheck.model.findings import Finding, Level, declare
from fabricheck.model.node import EFA, ETHERNET, GKE_LAYERS, NEAR, Detection, Port
from fabricheck.model.peers import usual
from fabricheck.model.wording import count, listing
from fabricheck.node.faults import CABLE, cure_of, fault_of, is_unconfigured_function
from fabricheck.node.nccl_lists import NcclList
from fabricheck.node.selection import idle_rivals, is_whole, lookalikes
from fabricheck.node.settings import is_unreachable, rdma_interfaces
from fabricheck.node.user import rdma_turned_off

_PORTS = declare("rdma.ports", ["pass"], "The ports that were selected")
_NONE = declare("rdma.none", ["skip"], "There is no RDMA device, so NCCL will use TCP")
_TURNED_OFF = declare("rdma.turned-off", ["skip"], "The user turned RDMA off")
_NOT_GIVEN = declare("rdma.not-given", ["skip"], "Sysfs lists more ports, which this container cannot open")
_UNUSABLE = declare("rdma.unusable", ["warn"], "There are RDMA devices, but no port can be used")
_REQUIRED = declare(
    "rdma.required", ["fail"], "No port can be used, and `--require-rdma` or `--expect-rate` was given"
)
_ADAPTER_COUNT = declare("rdma.adapter-count", ["warn", "fail"], "Fewer ports than `--expect-hcas`, or more")
_BELOW_EXPECTED_RATE = declare(
    "rdma.below-expected-rate", ["unknown", "fail"], "A port is slower than `--expect-rate`, or shows no rate"
)
_SLOW_PORT = declare("rdma.slow-port", ["fail"], "A rail is slower than the others")
RAIL_DOWN = declare(
    "rdma.rail-down",
    ["warn", "fail"],
    "A rail is down or has no routable address. It fails under `--expect-hcas`, on TCPX and TCPXO, and if "
    "it leaves a number of rails that no one builds, such as 7",
)
_MOSTLY_DOWN = declare(
    "rdma.mostly-down",
    ["warn"],
    "More adapters are down or unaddressed than selected, so the selected ones may not be the rails",
)
_MAYBE_SLOW_RAILS = declare(
    "rdma.maybe-slow-rails",
    ["warn"],
    "Nearly as many ports of the rails' model were left out for their rate as were selected",
)
_GPU_WITHOUT_RAIL = declare(
    "rdma.gpu-without-rail",
    ["warn"],
    "Most GPUs have an adapter on their PCIe switch, but this one has none, or fewer EFA devices",
)
_NO_ROUTABLE_INTERFACE = declare(
    "net.no-routable-interface",
    ["skip", "warn"],
    "No interface has an address that peers can reach, or none shows one",
)
_NO_RDMA_INTERFACE = declare(
    "net.no-rdma-interface", ["warn"], "`--socket-interface rdma` found no netdev with an address"
)

RAIL_FAULTS = (RAIL_DOWN.id, _SLOW_PORT.id, _UNUSABLE.id)
DEMANDS = (_REQUIRED.id, _ADAPTER_COUNT.id, _BELOW_EXPECTED_RATE.id)  # those that options ask for
_PLUGINS = {EFA: "the aws-ofi-nccl plugin", **dict.fromkeys(GKE_LAYERS, "Google's GPUDirect plugin")}


def judge_ports(node: Detection) -> Iterator[Finding]:
    for rule in (_selection, _expectations, _slow_ports, _dead_rails, _doubts, _missing_efa):
        yield from rule(node)


def subject_of(node: Detection, port: Port) -> str:
    return f"{node.host}/{port.adapter}"


def describe_selection(node: Detection) -> str:
    """`8 InfiniBand ports at 400 Gb/s`."""
    ports = node.selected
    if not ports:
        return "no RDMA"
    kinds = ("Soft-RoCE" if port.software else port.link_layer.replace(ETHERNET, "RoCE") for port in ports)
    rates = sorted({port.rate_gbit_s for port in ports if port.rate_gbit_s}, reverse=True)
    speed = f" at {' and '.join(f'{rate:g}' for rate in rates)} Gb/s" if rates else ""
    return count(len(ports), " and ".join(sorted(set(kinds))) + " port") + speed


def _selection(node: Detection) -> Iterator[Finding]:
    if node.selected:
        message = describe_selection(node)
        if plugin := _PLUGINS.get(node.selected[0].link_layer):
            message += f"; NCCL reaches them through {plugin}, so NCCL_IB_HCA is not needed"
        if halves := sum(port.twin == other.device for port in node.selected for other in node.selected):
            message += f"; {halves} are PCIe halves of {count(halves // 2, 'physical port')}"
        yield _PORTS.ok(node.host, message)
        if closed := [port.name for port in node.network_ports if port.open_error]:
            message = f"sysfs also lists {listing(closed)}, which this container cannot open"
            yield _NOT_GIVEN.skip(node.host, message)
        return
    cause, fix = _why_no_rdma(node)
    if node.wanted.require_rdma or node.wanted.expect_rate:
        yield _REQUIRED.fail(node.host, f"RDMA is required: {cause}", fix)
    elif rdma_turned_off(node.user):
        yield _TURNED_OFF.skip(node.host, cause)
    elif node.network_ports:
        yield _UNUSABLE.warn(node.host, cause, fix)
    else:
        unset = "" if "NCCL_IB_HCA" in node.env else "; NCCL_IB_HCA stays unset"
        fallback = "" if node.user.get("NCCL_NET") else ", so NCCL will use TCP"
        yield _NONE.skip(node.host, cause + unset + fallback)


def _why_no_rdma(node: Detection) -> tuple[str, str]:
    if setting := rdma_turned_off(node.user):
        return f"{setting} turns RDMA off", f"Unset {setting.partition('=')[0]}."
    if not node.network_ports:
        return "no RDMA device found", "Load the adapter's driver; in a pod, request the RDMA resource."
    rails_first = sorted(node.network_ports, key=lambda port: not port.rail)
    cause = "no RDMA port can be used: " + listing((f"{one.name} ({one.reason})" for one in rails_first), 4)
    if any(port.rail and not fault_of(port) for port in node.ports):
        return cause, "Unset NCCL_IB_HCA, so that the detected ports are used."
    if waiting := [port for port in rails_first if is_unconfigured_function(port)]:
        return cause, cure_of(waiting[0])
    if rails_first[0].rail:
        return cause, "Repair the rails. If the working ports are the rails, confirm it with --expect-hcas."
    if all(port.open_error for port in rails_first):
        return cause, "Give the container /dev/infiniband; in a pod, request the RDMA resource."
    return cause, "Bring the links up and give RoCE ports an address, or set NCCL_IB_DISABLE=1 to use TCP."


def _expectations(node: Detection) -> Iterator[Finding]:
    expected, found = node.wanted.expect_hcas, len(node.selected)
    if expected and found != expected:
        message = f"{count(found, 'compute port')} can be used; {expected} expected"
        fix = "`fabricheck detect` gives the reason for each port. "
        if found < expected:
            fix += "For an adapter that it does not list, see `lspci` and `dmesg`."
        else:
            fix += "Name the rails in NCCL_IB_HCA if too many are selected."
        yield _ADAPTER_COUNT.at("fail" if found < expected else "warn", node.host, message, fix)
    for port in node.selected:
        if node.wanted.expect_rate and port.rate_gbit_s < node.wanted.expect_rate:
            actual = f"runs at {port.rate_gbit_s:g} Gb/s" if port.rate_gbit_s else "does not show its rate"
            message = f"{actual}; {node.wanted.expect_rate:g} Gb/s expected"
            level: Level = "fail" if port.rate_gbit_s else "unknown"
            yield _BELOW_EXPECTED_RATE.at(level, subject_of(node, port), message, CABLE)


def _slow_ports(node: Detection) -> Iterator[Finding]:
    """One slow port holds back every ring that crosses it."""
    rails = [port for port in node.ports if port.rail and port.active and port.rate_gbit_s]
    fastest = max((port.rate_gbit_s for port in rails), default=0)
    for port in rails:
        if port.selected and port.rate_gbit_s < fastest and not node.wanted.expect_rate:
            message = f"runs at {port.rate_gbit_s:g} Gb/s; the other rails run at {fastest:g}"
            fix = f"{CABLE} If it is no rail, give the number of rails with --expect-hcas."
            yield _SLOW_PORT.fail(subject_of(node, port), message, fix)


def _dead_rails(node: Detection) -> Iterator[Finding]:
    """A dead port may never have been cabled, as half of a host's rails may be. One in eight never is."""
    if rdma_turned_off(node.user):
        return
    listed = NcclList(node.user.get("NCCL_IB_HCA", ""))
    expected, working = node.wanted.expect_hcas, len(node.selected)
    is_lame = working > 0 and not is_whole(working)
    for port in node.ports:
        on_gke = port.link_layer in GKE_LAYERS  # where no adapter is ever left uncabled
        wanted = on_gke or listed.selects(port.device, port.port)
        if port.rail and fault_of(port) and not port.selected and wanted:
            message = f"looks like a compute rail, but {fault_of(port)}"
            level: Level = "fail" if expected or on_gke or is_lame else "warn"
            fix = cure_of(port)
            if is_lame and not (expected or on_gke):
                fix += f" If it is unused on purpose, give --expect-hcas {working}."
            yield RAIL_DOWN.at(level, subject_of(node, port), message, fix)


def _doubts(node: Detection) -> Iterator[Finding]:
    """Where the selection may be wrong, and only the user can tell."""
    if not node.selected or node.wanted.expect_hcas or "NCCL_IB_HCA" in node.user:
        return
    fix = "Look into it, or confirm the number of rails with --expect-hcas."
    if idle := idle_rivals(node.ports):
        message = (
            f"more adapters are out of order than selected: {listing(port.name for port in idle)}. "
            "If those are the rails, the selected ports are for storage or management"
        )
        yield _MOSTLY_DOWN.warn(node.host, message, fix)
    if (slower := lookalikes(node.ports)) and len(slower) + 1 >= len(node.selected):
        message = f"left out as storage, but of the rails' model: {listing(port.name for port in slower)}"
        message += ". A slow rail would look the same"
        yield _MAYBE_SLOW_RAILS.warn(node.host, message, fix)
    served = {gpu for port in node.ports for gpu, far in port.gpu_distances.items() if far in NEAR}
    if len(node.gpus) / 2 < len(served) < len(node.gpus):
        alone = listing(gpu for gpu in node.gpus if gpu not in served)
        message = f"the other GPUs have an adapter beside them, but {alone} has none; one may be off the bus"
        yield _GPU_WITHOUT_RAIL.warn(node.host, message, fix)


def _missing_efa(node: Detection) -> Iterator[Finding]:
    """EFA's driver never says that a port is down, so a dead one shows only by its absence."""
    beside = Counter(
        port.nearest_gpus for port in node.ports if port.link_layer == EFA and port.gpu_distance in NEAR
    )
    norm = usual(beside.values()) if beside else 0
    for gpus, number in beside.items():
        if number < norm and not node.wanted.expect_hcas:
            message = (
                f"{listing(gpus)} has {count(number, 'EFA device')} beside it, and other GPUs have {norm}"
            )
            fix = "Look for the missing one in `lspci` and `dmesg`, and in the instance's network cards."
            yield _GPU_WITHOUT_RAIL.warn(node.host, message, fix)


def judge_socket_interface(node: Detection) -> Iterator[Finding]:
    chosen = node.detected.get("NCCL_SOCKET_IFNAME")
    if "NCCL_SOCKET_IFNAME" in node.user or not node.interfaces:
        return
    if not any(interface.routable for interface in node.interfaces):
        fallback = f"{chosen} is the last resort" if chosen else "NCCL_SOCKET_IFNAME stays unset"
        known = all(is_unreachable(node, interface) for interface in node.interfaces)
        message = f"no interface shows an address that peers can reach; {fallback}"
        fix = "Give an interface a routable address, or set NCCL_SOCKET_IFNAME."
        yield _NO_ROUTABLE_INTERFACE.at("warn" if known else "skip", node.host, message, fix)
    elif node.wanted.socket_interface == "rdma" and not rdma_interfaces(node):
        message = f"no selected port has a netdev with an address, so {chosen} is used"
        fix = "Give the RDMA netdevs addresses, or leave out --socket-interface rdma."
        yield _NO_RDMA_INTERFACE.warn(node.host, message, fix)
