"""Gathering what one process logged into an `NcclProcess`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache

from fabricheck.model.redaction import REDACTED, looks_secret
from fabricheck.model.wording import natural
from fabricheck.nccl.evidence import OVER_TCP, NcclProcess, Quote, Symptom, is_host_only, is_socket_network
from fabricheck.nccl.symptoms import ERRORS, Sighting

_MOST_SYMPTOMS_OF_A_KIND = 16
# Two lines that differ in one of these tell of different things.
_TELLING_DETAILS = ("event", "xid", "awaited_host", "awaited_gpu", "awaited_rank")
_MOST_COMMUNICATORS = 16
_MOST_SETTINGS = 200
_DEVICE = re.compile(r"\[(\d{1,4})\](?:=\{([^}]*)\}|(\S+))")
_PORT = re.compile(r"([\w.-]+):(?:uverbs\d+:)?(\d+)(?::-?\d+)*/(IB|RoCE)")
_ADDRESS = re.compile(r"(?<![\w.@-])([\w.@-]+):([0-9a-fA-F.:]+)(?:%[\w.-]+)?<\d+>")


class ProcessLog:
    """Feed it the text of each INFO line and each symptom, then `freeze` it."""

    def __init__(self, host: str, pid: int | None, source: str) -> None:
        self.host, self.pid, self.source = host, pid, source
        self.ranks: set[int] = set()
        self.nranks: int | None = None
        self._nnodes: int | None = None
        self._mtu: int | None = None
        self._version: str | None = None
        self._network: str | None = None
        self._ports: dict[str, str] = {}  # adapter to link layer
        self._devices: dict[int, tuple[str, ...]] = {}  # NCCL's device number to its adapters
        self._interfaces: dict[int, tuple[str, ...]] = {}
        self._rates: dict[str, float] = {}
        self._channels: set[tuple[str, int, bool]] = set()  # network, device, GPUDirect
        self._communicators: dict[str, None] = {}
        self._unfinished: set[str] = set()
        self._finished = False
        self._local_paths: set[str] = set()
        self._verbose = self._multi_node_nvlink = False
        self._addresses: dict[str, str] = {}  # to their interfaces
        self._settings: dict[str, str] = {}
        self._quotes: dict[str, Quote] = {}
        self._symptoms: dict[tuple[str, bool], dict[tuple[str, ...], Symptom]] = {}

    def read_info(self, text: str, quote: Callable[[], Quote]) -> None:
        """The first line on each topic is kept as evidence."""
        self._verbose = True
        if fact := _fact_in(text):
            topic, match, handler = fact
            handler(self, match)
            if topic and topic not in self._quotes:
                self._quotes[topic] = quote()

    def add(self, sighting: Sighting, quote: Quote, time: str) -> None:
        details = dict(sighting.fields)
        peer, adapter = details.pop("peer", ""), details.pop("adapter", "")
        alike = self._symptoms.setdefault((sighting.kind, sighting.notice), {})
        key = (peer, adapter, *details, *(details.get(name, "") for name in _TELLING_DETAILS))
        if key not in alike and len(alike) < _MOST_SYMPTOMS_OF_A_KIND:
            alike[key] = Symptom(sighting.kind, quote, time, peer, adapter, details)
            return
        key = key if key in alike else next(reversed(alike))
        known = alike[key]
        latest = {"last_line": str(quote.line)} if "event" in details else {}
        alike[key] = replace(known, count=known.count + 1, details={**known.details, **latest})

    def freeze(self) -> NcclProcess:
        if ("nccl.plugin-failed", True) in self._symptoms:
            self._survive(only="NET/OFI")
        self._give_up_on_host_only_peers()
        network = self._network_in_use()
        on_sockets = is_socket_network(network)
        devices = self._interfaces if on_sockets else self._devices
        offered = (
            [name for names in self._interfaces.values() for name in names] if on_sockets else self._ports
        )
        used = {name for _, index, _ in self._channels for name in devices.get(index, (f"NET/{index}",))}
        return NcclProcess(
            host=self.host,
            rank=min(self.ranks, default=None),
            pid=self.pid,
            source=self.source,
            version=self._version,
            network=network,
            adapters=tuple(offered),
            roce_adapters=tuple(name for name in offered if self._ports.get(name) == "RoCE"),
            used_adapters=tuple(sorted(used, key=natural)),
            rates_gbit_s=self._rates,
            gpudirect=any(direct for _, _, direct in self._channels) if self._channels else None,
            mtu=self._mtu,
            nranks=self.nranks,
            nnodes=self._nnodes,
            ranks=tuple(sorted(self.ranks)),
            communicators=tuple(self._communicators),
            initialised=self._initialised(),
            addresses=tuple(self._addresses),
            settings=self._settings,
            quotes=self._quotes,
            errors=self._listed(notices=False),
            notices=self._listed(notices=True),
            verbose=self._verbose,
            multi_node_nvlink=self._multi_node_nvlink,
            local_paths=tuple(sorted(self._local_paths)),
            interfaces=self._addresses,
        )

    def _survive(self, only: str = "") -> None:
        """The errors that NCCL is seen to get past become notices."""
        for kind, notice in list(self._symptoms):
            if notice or not ERRORS[kind].survivable:
                continue
            if all(only in symptom.quote.text for symptom in self._symptoms[kind, False].values()):
                self._symptoms.setdefault((kind, True), {}).update(self._symptoms.pop((kind, False)))

    def _give_up_on_host_only_peers(self) -> None:
        """NCCL retries for a minute, but an address that is local to every host will never answer."""
        for key, retry in self._symptoms.get(("nccl.retrying", True), {}).items():
            if is_host_only(retry.peer) and not self._initialised():
                kind = "nccl.connect-refused" if "refused" in retry.quote.text else "nccl.connect-failed"
                self._symptoms.setdefault((kind, False), {}).setdefault(key, replace(retry, kind=kind))

    def _initialised(self) -> bool | None:
        if self._unfinished:
            return False
        return True if self._finished else None

    def _network_in_use(self) -> str | None:
        """The Libfabric plugin keeps its name whichever provider it ends up with."""
        name = self._network or min((name for name, _, _ in self._channels), default=None)
        if ("nccl.tcp-provider", True) in self._symptoms and re.search("Libfabric|OFI", name or "OFI"):
            return (name or "Libfabric") + OVER_TCP
        return name

    def _listed(self, *, notices: bool) -> tuple[Symptom, ...]:
        groups = (alike for (_, notice), alike in self._symptoms.items() if notice == notices)
        return tuple(sorted((one for alike in groups for one in alike.values()), key=lambda s: s.quote.line))

    def _on_channel(self, match: re.Match[str]) -> None:
        self._channels.add((match[1], int(match[2]), "/GDRDMA" in match[3]))

    def _on_local_channel(self, match: re.Match[str]) -> None:
        self._local_paths.add(match[1])
        self._multi_node_nvlink = self._multi_node_nvlink or bool(match[2])

    def _on_nvlink_domain(self, match: re.Match[str]) -> None:
        self._multi_node_nvlink = True

    def _on_queue_pair(self, match: re.Match[str]) -> None:
        mtu = 128 * 2 ** int(match[1])  # enum ibv_mtu
        self._mtu = min(mtu, self._mtu or mtu)

    def _on_version(self, match: re.Match[str]) -> None:
        self._version = match[1]

    def _on_network(self, match: re.Match[str]) -> None:
        self._network = self._network or match[1]

    def _on_address(self, match: re.Match[str]) -> None:
        self._addresses.update(_addresses_in(match.string))

    def _on_devices(self, match: re.Match[str]) -> None:
        self._on_address(match)
        for index, merged, single in _DEVICE.findall(match[1]):
            if names := self._add_ports(merged or single):
                self._devices.setdefault(int(index), names)

    def _on_port_rate(self, match: re.Match[str]) -> None:
        for adapter in _ports_in(match[1]):
            self._rates[adapter] = int(match[2]) / 1000

    def _on_virtual_device(self, match: re.Match[str]) -> None:
        names = tuple(name.removesuffix("_dma") for name in match[2].split("+"))
        self._devices[int(match[1])] = names
        for name in names:
            self._rates.setdefault(name, int(match[3]) / 1000 / len(names))

    def _on_interfaces(self, match: re.Match[str]) -> None:
        self._on_address(match)
        for index, _, entry in _DEVICE.findall(match[1]):
            self._interfaces[int(index)] = (entry.partition(":")[0],)

    def _on_setting(self, match: re.Match[str]) -> None:
        if len(self._settings) < _MOST_SETTINGS:
            value = re.sub(r"^(-?\d+)\.$", r"\1", match[2]) if match[2].endswith(".") else match[2]
            self._settings[match[1]] = REDACTED if looks_secret(match[1]) else value

    def _on_communicator(self, match: re.Match[str]) -> None:
        pointer, rank, nranks, rest = match[1], int(match[2]), int(match[3]), match[4]
        if nranks > (self.nranks or 0):
            self.nranks, self.ranks, self._nnodes = nranks, set(), None
        # A later communicator of the same size may number this process differently.
        if nranks == self.nranks and (not self.ranks or not self._finished or not self._communicators):
            self.ranks.add(rank)
        if nodes := re.match(r" nNodes (\d{1,9})", rest):
            self._nnodes = max(self._nnodes or 0, int(nodes[1]))
        self._multi_node_nvlink = self._multi_node_nvlink or " MNNVL 1" in rest
        identity = re.search(r"commId (\w+)", rest)
        if identity and len(self._communicators) < _MOST_COMMUNICATORS:
            self._communicators[identity[1]] = None
        if "Init START" in rest:
            self._unfinished.add(pointer)
        elif "COMPLETE" in rest:
            self._unfinished.discard(pointer)
            if "Init COMPLETE" in rest and not self._finished:
                self._finished = True
                self._survive()

    def _add_ports(self, text: str) -> tuple[str, ...]:
        ports = _ports_in(text)
        self._ports.update(ports)
        return tuple(ports)


@lru_cache(maxsize=1024)  # every rank says the same
def _fact_in(text: str) -> tuple[str, re.Match[str], Callable[[ProcessLog, re.Match[str]], None]] | None:
    for topic, pattern, handler in _FACTS:
        if match := pattern.match(text):
            return topic, match, handler
    return None


def states_fact(text: str) -> bool:
    return _fact_in(text) is not None


def fact_patterns(*, for_each_peer: bool) -> list[str]:
    """Some lines come again for each peer, and only the groups of their patterns are read."""
    repeating = (ProcessLog._on_channel, ProcessLog._on_local_channel, ProcessLog._on_queue_pair)
    return [pattern.pattern for _, pattern, handler in _FACTS if (handler in repeating) == for_each_peer]


@lru_cache(maxsize=1024)
def _ports_in(text: str) -> Mapping[str, str]:
    """Each adapter's link layer."""
    return {_adapter_name(name, port): link for name, port, link in _PORT.findall(text)}


@lru_cache(maxsize=1024)
def _addresses_in(text: str) -> Mapping[str, str]:
    """Each address's interface."""
    return {address: name for name, address in _ADDRESS.findall(text)}


def _adapter_name(device: str, port: str) -> str:
    device = device.removesuffix("_dma")
    return device if port == "1" else f"{device}:{port}"


_FACTS: list[tuple[str, re.Pattern[str], Callable[[ProcessLog, re.Match[str]], None]]] = [
    (topic, re.compile(pattern), handler)
    for topic, pattern, handler in (
        ("channel", r"(?:Channel|Ring|CollNet) .* via NET/([^/]+)/(\d{1,4})(\S*)", ProcessLog._on_channel),
        (
            "communicator",
            r"(?:\[Rank \d+\] )?(?:\w+ )?comm (\S+) rank (\d{1,9}) n[rR]anks (\d{1,9})(.*)",
            ProcessLog._on_communicator,
        ),
        ("version", r"[NR]CCL version ?:? (\d+\.\d+\.\d+)", ProcessLog._on_version),
        ("network", r"Using network (\w+(?: Libfabric)?(?: [A-Z][\w.-]*(?=\s|$))*)", ProcessLog._on_network),
        ("mtu", r"NET/\w+ ?: .* (?:qpn|qp_num) \d+ mtu ([0-5]) ", ProcessLog._on_queue_pair),
        ("", r"(?:Channel|Ring) .* via (?:direct )?(P2P|SHM)(/MNNVL)?", ProcessLog._on_local_channel),
        ("", r"MNNVL 1 cliqueId", ProcessLog._on_nvlink_domain),
        ("", r"Bootstrap ?: Using ", ProcessLog._on_address),
        ("", r"NET/Socket ?: Using (.*)", ProcessLog._on_interfaces),
        ("adapters", r"NET/\w+ ?: Using (\[\d.*)", ProcessLog._on_devices),
        (
            "",
            r"NET/\w+ ?: Made virtual device \[(\d{1,4})\] name=(\S+) speed=(\d{1,9})",
            ProcessLog._on_virtual_device,
        ),
        ("", r"NET/\w+ ?: \[\d+\] ?(\S+) .*?speed=(\d{1,9})", ProcessLog._on_port_rate),
        ("", r"([A-Z][A-Z0-9_]+) set (?:by environment )?to (.*\S)", ProcessLog._on_setting),
    )
]
