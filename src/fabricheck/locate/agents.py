"""Probes that the agents carry out. Each pair is a group of its own, so it fails or hangs alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

from fabricheck.fabric.domains import Topology
from fabricheck.locate.search.inventory import seated
from fabricheck.locate.search.locator import Pair
from fabricheck.locate.search.network import Endpoint
from fabricheck.locate.waves import Wave, Waves, Ways
from fabricheck.model.codec import Json, encode
from fabricheck.model.flows import LABELLED_PORTS
from fabricheck.model.node import ETHERNET, INFINIBAND, Detection, Port
from fabricheck.model.probes import Means, ProbeRequest
from fabricheck.model.steps import Step, Task
from fabricheck.model.wording import count, listing
from fabricheck.node.gids import right_gids
from fabricheck.node.nccl_lists import nccl_integer
from fabricheck.node.user import rdma_turned_off
from fabricheck.schedulers.results import TaskResult
from fabricheck.suites.node.pcie import from_one_gpu
from fabricheck.suites.run import Run

_TIMEOUT_S, _QUICK_TIMEOUT_S = 60.0, 20.0
_MEANS: dict[str, Means] = {"tcp": "tcp", "nccl": "libnccl", "gloo": "torch", "perftest": "perftest"}
# The word to start reaches the hosts one by one, so the flows of many must last longer to overlap.
_MEASURING_S, _MEASURING_PER_HOST_S = 0.1, 0.0005
# The data must take the network, also between hosts of one NVLink domain, and no way round the adapter.
_NETWORK_ONLY = {
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_PXN_DISABLE": "1",
}
# NCCL_NET makes an adapter that does not work an error, where NCCL would fall back on sockets.
_ONE_ADAPTER = {"NCCL_IB_MERGE_NICS": "0", "NCCL_NET_MERGE_LEVEL": "LOC", "NCCL_NET": "IB"}


@dataclass(frozen=True)
class _Station:
    """How an endpoint is driven."""

    host: str
    port: Port | None = None
    gpu: int | None = None


class HostLeft(Exception):
    """A host of the search was lost."""


class AgentProber:
    def __init__(self, run: Run, *, stops_at_a_loss: bool = False) -> None:
        self._stops_at_a_loss = stops_at_a_loss
        self._run, self._preflight = run, run.evidence.preflight
        self._layout: dict[str, list[Task]] = {host: [] for host in run.hosts}
        for task in run.evidence.layout:
            if task.host in self._layout:
                self._layout[task.host].append(run.with_detected(task))
        on_gpu = any(task.gpu is not None for task in run.evidence.layout)
        asked = run.options.locate.probe
        self.kind = asked if asked != "auto" else "nccl" if on_gpu else "tcp"
        surveys = [survey for survey in run.evidence.hosts if survey.name in self._layout]
        self._gpus = {survey.name: survey.gpus for survey in surveys}
        # Both ends must use the same, and a host that has PyTorch alone is no worse for it.
        self.fallback = next(
            (one.nccl_error for one in surveys if one.nccl_error and self.kind == "nccl"), ""
        )
        self._means: Means = "torch" if self.fallback else _MEANS[self.kind]
        self.latencies_us: dict[Endpoint, float] = {}  # the least that each has seen
        self._has_gpus = on_gpu
        self._ports = {host: self._rail_ports(host) for host in run.hosts}
        self._by_adapter = any(self._ports.values())
        self._stations: dict[Endpoint, _Station] = {}
        for host in run.hosts:
            self._add_host(host)
        self.on_hardware = any(end.gbit_s for end in self._stations)
        self._labels: dict[Pair, int] = {}
        self._waves = Waves(surveys)
        self._starved: set[str] = set()  # the hosts that waited for a processor in some probe
        self._fed: set[str] = set()  # and those that did not
        self.errors: list[str] = []

    def seat(self, topology: Topology | None) -> list[Endpoint]:
        """The endpoints with their places in the fabric. Pairs are asked for in these terms."""
        self._stations = dict(zip(seated(self._stations, topology), self._stations.values(), strict=True))
        return list(self._stations)

    def obstacle(self) -> str:
        """Why there can be no probes; empty if there can."""
        if len(self._run.hosts) < 2:
            return "a pair needs two hosts"
        if self.kind == "perftest":
            return "" if self._by_adapter else "no host has an InfiniBand or RoCE port for ib_write_bw"
        hosts = [host for host in self._run.evidence.hosts if host.name in self._layout]
        if self._means == "torch" and (lacking := [host.name for host in hosts if host.lacks_torch]):
            why = f"libnccl cannot be used ({self.fallback}), and " if self.fallback else ""
            return f"{why}PyTorch does not load on {listing(lacking)}; --probe perftest needs neither"
        if not self._run.evidence.layout:
            return f"there is no usable GPU on {listing(host.name for host in hosts if not host.gpus)}"
        return "--probe nccl needs GPUs" if self.kind == "nccl" and not self._has_gpus else ""

    @property
    def notes(self) -> list[str]:
        usual = Counter(len(ports) for ports in self._ports.values() if ports).most_common(1)
        short = [host for host, ports in self._ports.items() if usual and len(ports) < usual[0][0]]
        return [f"most hosts show {count(usual[0][0], 'adapter')}, but not {listing(short)}"] if short else []

    def __call__(
        self, number: int, pairs: Sequence[Pair], ports: Sequence[int | None] = ()
    ) -> list[float | None]:
        """`ports` are the UDP source ports that the pairs' RoCE flows must have."""
        self._labels = {pair: port - LABELLED_PORTS for pair, port in zip(pairs, ports, strict=False) if port}
        speeds: dict[Pair, float] = {}
        gpus = {end: station.gpu for end, station in self._stations.items() if station.gpu is not None}
        due = [pair for pair in pairs if all(map(self._works, pair))]
        while due:
            waves, due = self._waves.of(due, gpus), []
            for wave in waves:
                due += self._measure(f"locate-round{number}", wave, speeds)
        return [speeds.get(pair) for pair in pairs]

    @property
    def starved_hosts(self) -> tuple[str, ...]:
        """Those that never had the processor time that a probe needs."""
        return tuple(host for host in self._layout if host in self._starved and host not in self._fed)

    @property
    def link_gbit_s(self) -> float:
        """The usual speed of the interfaces that TCP probes use. Of two it is the faster, as the other may
        have come up too slow. 0 if it is unknown, or if the probes cross no such link."""
        if self.kind not in ("tcp", "gloo") or self._run.evidence.plan.one_machine:
            return 0.0
        speeds = [
            interface.speed_gbit_s
            for end in self._stations
            if (node := self._detection(end.host))
            for interface in node.interfaces
            if interface.name == end.interface and interface.speed_gbit_s
        ]
        return median_high(speeds) if speeds else 0.0

    def raise_if_cut_off(self) -> None:
        """After a step. Probes that were cut off have not failed."""
        self._run.session.raise_if_over()
        if self._stops_at_a_loss and len(self._run.hosts) < len(self._layout):
            raise HostLeft

    def _detection(self, host: str) -> Detection | None:
        return self._preflight.detection(host) if self._preflight else None

    def _rail_ports(self, host: str) -> list[Port]:
        """Those that NCCL uses, and those that it would use if they were up."""
        node = self._detection(host)
        if not node or self.kind in ("tcp", "gloo") or (self.kind == "nccl" and rdma_turned_off(node.user)):
            return []
        usable = (port for port in node.ports if port.selected or (port.rail and not port.active))
        return [port for port in usable if port.link_layer in (INFINIBAND, ETHERNET)]

    def _add_host(self, host: str) -> None:
        gpus = sorted(
            {task.gpu for task in self._layout[host] if task.gpu is not None and self.kind == "nccl"}
        )
        if not self._ports[host]:
            self._stations[Endpoint(host, interface=self._socket_interface(host))] = _Station(
                host, gpu=gpus[0] if gpus else None
            )
        load: Counter[int] = Counter()
        rates = self._rates(host)
        for port in self._ports[host]:
            near = [gpu for gpu in gpus if self._address(host, gpu) in port.nearest_gpus]
            if gpus and not near and self._has_idle_gpus(host, gpus) and port.nearest_gpus:
                continue  # its GPU is not part of this run, and a distant one would make it look slow
            gpu = min(near or gpus, key=load.__getitem__, default=None)
            load.update(() if gpu is None else (gpu,))
            rate = 0.0 if port.software or not port.active else rates.get(port.adapter, 0.0)
            guid = int(port.guid or "0", 16)
            end = Endpoint(host, port.adapter, rate, guid, interface=port.netdev, model=port.model)
            self._stations[end] = _Station(host, port, gpu)

    def _socket_interface(self, host: str) -> str:
        node = self._detection(host)
        return node.env.get("GLOO_SOCKET_IFNAME", "").split(",")[0] if node else ""

    def _rates(self, host: str) -> dict[str, float]:
        found = self._preflight.hosts.get(host) if self._preflight else None
        if not found:
            return {}
        gpus = self._gpus.get(host)
        return (
            from_one_gpu(found, gpus[0].name)
            if self.kind == "nccl" and gpus
            else found.detection.rates_gbit_s
        )

    def _address(self, host: str, gpu: int) -> str:
        """A GPU's PCI address. CUDA numbers GPUs of one model in the order of their addresses."""
        visible = self._gpus[host]
        node = self._detection(host)
        return visible[gpu].pci or (node.gpus[gpu] if node and len(node.gpus) == len(visible) else "")

    def _has_idle_gpus(self, host: str, gpus: list[int]) -> bool:
        addresses = {self._address(host, gpu) for gpu in gpus}
        return any(addresses.intersection(port.nearest_gpus) for port in self._ports[host])

    def _works(self, end: Endpoint) -> bool:
        """A port that is down needs no time-out to fail."""
        port = self._stations[end].port
        if (port and port.active) or not self._by_adapter:
            return True
        self.errors.append(f"{end.name}: " + (f"its port is {port.state}" if port else "it has no RDMA port"))
        return False

    def _measure(self, name: str, wave: Wave, speeds: dict[Pair, float]) -> list[Pair]:
        """Adds to `speeds`. Returns the pairs that were starved of processor time, and can have more."""
        options = self._run.options
        timeout_s = options.locate.probe_timeout or (_QUICK_TIMEOUT_S if options.quick else _TIMEOUT_S)
        hosts = {end.host for ways in wave.groups for end in ways[0]}
        request = encode(ProbeRequest((), self._means, _MEASURING_S + _MEASURING_PER_HOST_S * len(hosts)))
        tasks = tuple(
            task for group, ways in enumerate(wave.groups) for task in self._tasks(str(group), ways)
        )
        needs_torch = self._means == "torch"
        step = Step(
            "probe", name, tasks, request, stall_s=timeout_s, needs_torch=needs_torch, reads_logs=False
        )
        results = self._run.step(step, judged=False).tasks
        self.raise_if_cut_off()
        again: dict[Pair, None] = {}
        for result in results:
            ways, rank = wave.groups[int(result.task.group)], result.task.rank
            end, other = ways[0][rank], ways[0][1 - rank]
            if gb_s := result.records("speed", float):
                speeds[end, other] = gb_s[0]
            for latency_us in result.records("latency", float):
                self.latencies_us[end] = min(latency_us, self.latencies_us.get(end, latency_us))
            if senders := result.records("starved", int):
                self._starved.add(end.host)
                if self._waves.relieve(end.host, wave, ways):
                    again.update(dict.fromkeys(ways[sender] for sender in senders))
            if result.ok and len(senders) < len(ways):
                self._fed.add(end.host)
            self._note_error(result, end, timeout_s)
        for pair in again:
            speeds.pop(pair, None)
        return list(again)

    def _tasks(self, group: str, ways: Ways) -> list[Task]:
        tasks = []
        for rank, end in enumerate(ways[0]):
            station, template = self._stations[end], self._layout[end.host][:1]
            request: Json = {"senders": list(range(len(ways)))}  # the rest is the step's
            if self.kind == "perftest":
                request |= self._for_perftest(station, ways)
            defaults = template[0].env_defaults if template else {}
            worker = end.device if self._means in ("tcp", "libnccl") else None
            pins = self._pins(station)
            tasks.append(Task(end.host, rank, 2, group, station.gpu, request, pins, defaults, worker))
        return tasks

    def _for_perftest(self, station: _Station, ways: Ways) -> Json:
        fields: Json = {"flow_labels": [self._labels.get(way, 0) for way in ways]}
        port, node = station.port, self._detection(station.host)
        if port and node:
            fields |= {"device": port.device, "port": port.port}
            if port.link_layer == ETHERNET:
                fields |= {"gid": probe_gid(port, node), "traffic_class": _setting(node, "NCCL_IB_TC")}
        return fields

    def _pins(self, station: _Station) -> dict[str, str]:
        if station.gpu is None:
            return {}
        pins = dict(_NETWORK_ONLY)
        if station.port:
            pins |= {**_ONE_ADAPTER, "NCCL_IB_HCA": f"={station.port.name}"}
        if self._run.evidence.plan.one_machine:
            pins["NCCL_HOSTID"] = f"fabricheck-{station.host}"  # or NCCL refuses two ranks on one GPU
        return pins

    def _note_error(self, result: TaskResult, end: Endpoint, timeout_s: float) -> None:
        if result.end.ending in ("error", "crashed"):
            self.errors.insert(0, f"{end.name}: {result.end.detail}")
        elif result.end.frozen:
            self.errors.insert(0, f"{end.name}: the probe's process stopped running, and was replaced")
        elif not result.ok:
            self.errors.append(f"{end.name}: {result.end.detail or f'no progress for {timeout_s:g} s'}")


def probe_gid(port: Port, node: Detection) -> int | None:
    """The index of the address that NCCL would send from."""
    asked = _setting(node, "NCCL_IB_GID_INDEX")
    return next((one.index for one in right_gids(port, node.user)), None) if asked is None else asked


def _setting(node: Detection, name: str) -> int | None:
    value = nccl_integer(node.user.get(name, ""))
    return value if value is not None and value >= 0 else None
