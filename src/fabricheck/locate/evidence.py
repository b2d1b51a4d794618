"""What the locator found, by name: the search writes it, and the rules, views and saved runs read it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from fabricheck.model.codec import Json

SIMULATED = "simulation"  # the probe, and the runner, of `demo`
# TCP is not held to the line rate, but a working link gives it far more than this share.
_LEAST_SHARE_OF_LINK = 0.05
_ONE_STREAM_GBIT_S = 10.0  # one stream cannot be expected to fill a faster link

PartKind = Literal["host", "adapter", "switch", "cable"]
Symptom = Literal["failed", "slow"]
Defect = Literal["loss", "mtu", "dscp"]
Knowledge = Literal["hosts", "topology", "routes"]  # how much of the fabric was known
Routing = Literal["untested", "followed", "ignored"]  # what flows were seen to do with the forwarding tables
GapCause = Literal[
    "no-routes",
    "unrouted",
    "hidden",
    "lower-rate",
    "no-partner",
    "out-of-rounds",
    "unnamed",
    "pooled",
    "busy",
    "unsteady",
]
Pattern = Literal[
    "repeated",  # bad every time, though both ends run well with others
    "unsettled",  # the same, but not often enough to be sure
    "one-off",
    "crowded",  # slow beside flows that may have shared a link with it
    "scattered",  # in a campaign, between hosts that run well with others
    "split",  # in a campaign, between groups of hosts that each run well inside
]


@dataclass(frozen=True)
class Part:
    kind: PartKind
    name: str  # gpu01, gpu01/mlx5_0, a switch's description, or `leaf3:17 - spine0:4`
    guid: str | None = None  # of an adapter's port or of a switch
    ends: tuple[str, ...] = ()  # of a cable, as switch:port
    end_guids: tuple[str, ...] = ()  # of a cable's switches, whose descriptions need not be unique
    plugged_into: str = ""  # an adapter's switch:port
    label: str = ""  # what to call a switch whose description is long or shared with others

    @property
    def host(self) -> str | None:
        return self.name.partition("/")[0] if self.kind in ("host", "adapter") else None

    def to_json(self) -> Json:
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in vars(self).items()
            if value
        }


def label(part: Part) -> str:
    return part.label or part.name


@dataclass(frozen=True)
class Fault:
    """A confirmed fault and where it lies."""

    culprit: Part | None  # None if the evidence cannot choose among the suspects
    symptom: Symptom
    share: float | None  # of its peers' speed; None if nothing came through
    evidence: str
    suspects: tuple[Part, ...] = ()
    miscabled: bool = False  # it works, but in the wrong place
    defect: Defect | None = None  # what it does to packets, where that is known

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self.culprit, *self.suspects) if self.culprit else self.suspects


@dataclass(frozen=True)
class Gap:
    """Parts about which the probes say nothing, or too little."""

    cause: GapCause
    parts: tuple[Part, ...]


@dataclass(frozen=True, slots=True)
class Reading:
    src: str
    dst: str
    gb_s: float | None  # None: the pair failed
    round: int = 0  # from 1; 0 in a campaign that was read from a file
    test: str = ""  # in such a campaign, what sets it apart from unlike readings


@dataclass(frozen=True)
class AdapterSpeed:
    """One cell of the host-by-rail map: the slower of an adapter's best send and best receive."""

    host: str
    device: str  # empty where hosts were probed as a whole
    gb_s: float | None  # None: every probe failed
    share: float | None  # of its peers' speed, so about 1 when healthy


@dataclass(frozen=True)
class PairTrouble:
    """Bad pairs that no part explains."""

    pattern: Pattern
    symptom: Symptom
    pairs: tuple[tuple[str, str], ...]
    detail: str = ""


@dataclass(frozen=True)
class Traffic:
    """The signs that other jobs use the fabric."""

    slow: int  # probes that it may have slowed
    probes: int  # of so many that it could have met
    slowest: tuple[Part, ...] = ()  # cables that never ran well, the worst first


@dataclass(frozen=True)
class LostFlows:
    flows: int
    group: str  # the cables among which they vanish


@dataclass(frozen=True)
class PathReport:
    """How far flows through an Ethernet fabric could be traced and pinned."""

    obstacle: str  # why they could not; empty if they could
    group: str  # the cables between the leaves, in words
    flows: int = 0  # traced between leaves
    unseen: int = 0  # those of them whose path stayed unknown
    left_out: dict[str, str] = field(default_factory=dict)  # interfaces, each with its agent's error if any
    cut_off: tuple[tuple[str, str], ...] = ()  # pairs on one rail between which nothing arrived
    lost: LostFlows | None = None
    mtu_everywhere: int = 0  # the hosts' MTU, if hardly any path takes it
    dscp_everywhere: tuple[int, ...] = ()  # as sent and as it arrives, if nearly all paths change it
    labelled: bool = False  # perftest's flows could be pinned too
    rounds: int = 0
    cleared: dict[PartKind, int] = field(default_factory=dict)
    typical_gb_s: float | None = None
    least_slowdown: float = 0.0
    readings: tuple[Reading, ...] = ()


@dataclass(frozen=True)
class LocateEvidence:
    probe: str = ""  # nccl, tcp, gloo, perftest, command, results or simulation
    rounds: int = 0
    hosts: tuple[str, ...] = ()
    knowledge: Knowledge = "hosts"
    faults: tuple[Fault, ...] = ()
    unconfirmed: tuple[Part, ...] = ()  # still under suspicion when the rounds ran out
    troubles: tuple[PairTrouble, ...] = ()
    gaps: tuple[Gap, ...] = ()
    port_errors: tuple[tuple[Part, str], ...] = ()  # what the counters say of parts that are not named
    cleared: dict[PartKind, int] = field(default_factory=dict)  # how many parts carried a good probe
    safe_hosts: tuple[str, ...] = ()
    typical_gb_s: float | None = None  # of a healthy pair; None if no pair worked
    line_rates: tuple[tuple[float, float], ...] = ()  # each known one in GB/s, and the share that pairs reach
    noise: float = 0.0  # the relative spread of healthy readings
    least_slowdown: float = 0.0  # the smallest loss of speed, as a fraction, that would be blamed
    obstacle: str = ""  # why the probes could not start or go on
    notes: tuple[str, ...] = ()  # what was wrong with the topology or the routes
    errors: tuple[str, ...] = ()  # what failed probes said
    adapters: tuple[AdapterSpeed, ...] = ()
    readings: tuple[Reading, ...] = ()
    routing: Routing = "untested"
    traffic: Traffic | None = None
    slower_rails: tuple[
        tuple[str, float], ...
    ] = ()  # in every host; each with its share of the others' speed
    planes: tuple[tuple[str, ...], ...] = ()  # the groups of rails that do not reach each other
    # For each kind of part that was watched, the share of the time that one must be bad for it to show.
    least_intermittent: dict[PartKind, float] = field(default_factory=dict)
    latencies_us: dict[str, float] = field(default_factory=dict)  # by host or adapter
    fallback: str = ""  # why NCCL was driven through PyTorch
    paths: PathReport | None = None
    starved_hosts: tuple[str, ...] = ()  # they waited for a processor in every probe
    peaks_only: bool = False  # a campaign gave each pair's best speed, and not its usual one
    link_gbit_s: float = 0.0  # of the interfaces that TCP probes used; 0 if unknown
    has_counters: bool = False  # the ports' error counters were given

    @property
    def is_below_floor(self) -> bool:
        """Even the good pairs are too slow for a working link, so they cannot vouch for each other."""
        floor_gbit_s = _LEAST_SHARE_OF_LINK * min(self.link_gbit_s, _ONE_STREAM_GBIT_S)
        return self.typical_gb_s is not None and 8 * self.typical_gb_s < floor_gbit_s

    @property
    def has_two_unproven_hosts(self) -> bool:
        """A host that is slow as a whole would have slowed every pair alike."""
        return len(self.hosts) == 2 and not (self.line_rates or self.safe_hosts or self.faults)

    @property
    def line_gb_s(self) -> float | None:
        return max((rate for rate, _ in self.line_rates), default=None)

    @property
    def culprits(self) -> tuple[Part, ...]:
        return tuple(fault.culprit for fault in self.faults if fault.culprit)

    @property
    def suspects(self) -> tuple[Part, ...]:
        parts = [part for fault in self.faults for part in fault.suspects]
        return tuple(dict.fromkeys([*parts, *self.unconfirmed]))

    @property
    def hidden(self) -> tuple[Part, ...]:
        """Parts that only ever ran behind a fault, so that one of their own would have read the same."""
        return tuple(part for gap in self.gaps if gap.cause == "hidden" for part in gap.parts)

    def summary(self) -> Json:
        """The fields that `locate --format json` has beside the findings."""
        return {
            "rounds": self.rounds,
            "culprits": [
                {**fault.culprit.to_json(), "symptom": fault.symptom, "evidence": fault.evidence}
                | ({"defect": fault.defect} if fault.defect else {})
                for fault in self.faults
                if fault.culprit
            ],
            "suspects": [
                *(part.to_json() for part in self.suspects),
                *({**part.to_json(), "cause": "hidden"} for part in self.hidden),
            ],
            "uncovered": [{**part.to_json(), "cause": gap.cause} for gap in self.gaps for part in gap.parts],
            "safe_hosts": list(self.safe_hosts),
        }
