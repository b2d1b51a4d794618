"""Hosts of one platform, on which the real suites collect and the real rules judge.

Detection and the node checks read the platform's tree. What needs a GPU is made up here: the survey, the
timings and NCCL's log. Like NCCL, it goes by the settings that each step gives its ranks.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from fabricheck.model.codec import decode, encode
from fabricheck.model.hosts import Gpu, HostSurvey, RankInfo
from fabricheck.model.measurements import MoeDetail, Reading, bus_factor
from fabricheck.model.moe import MoeSweep
from fabricheck.model.plan import Plan
from fabricheck.model.preflight import Baseline, HostPreflight, PreflightRequest
from fabricheck.model.steps import StepOutcome, TaskEnd
from fabricheck.nccl.algorithms import is_only_ring
from fabricheck.node.detect import detect
from fabricheck.node.gpus import amd, nvidia
from fabricheck.node.health import read_health
from fabricheck.node.readiness import read_readiness
from fabricheck.run import registry
from fabricheck.run.layout import actual_shape, lay_out
from fabricheck.schedulers.results import StepResult, TaskResult
from fabricheck.suites.benchmarks.options import MoeOptions, SweepOptions
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.suite import detect_only
from fabricheck.suites.options import CheckOptions
from fabricheck.suites.run import Run
from tests import runs
from tests.logs import info
from tests.platforms import tools
from tests.platforms.gallery import Platform

ALL_REDUCE = CheckOptions(
    sweep=SweepOptions(ops=("all-reduce",), min_bytes=8 << 30), moe=MoeOptions(experts=256, tokens=(128,))
)
_TREE_SPEED_UP, _NVLS_SPEED_UP = 1.7, 1.3


@dataclass
class Cluster:
    platform: Platform
    trees: dict  # by host
    speed: float = 1.0  # of the network, as a share of the platform's
    nvlink_speed: float = 1.0  # between hosts
    moe_us: float = 250.0
    network: str = ""  # in place of the platform's
    fabrics: dict = field(default_factory=dict)  # by host: changes to its last GPU's, or a list for all
    amd: dict = field(default_factory=dict)  # changes to amd-smi's metrics
    read: dict = field(default_factory=dict)  # what was read from each tree, kept for speed
    engine: tuple = ("", 0)  # its output and exit status
    started: dict = field(default_factory=dict)  # by step: the first task's settings
    others: dict = field(default_factory=dict)  # in a mixed fleet: the platforms of some hosts
    is_over = False

    @property
    def hosts(self):
        return tuple(self.trees)

    def judged(self, *suites, options=ALL_REDUCE, runner=None):
        plan, target = Plan("run", "slurm", len(self.hosts), 900, self.hosts), options.target
        surveys = tuple(map(self._survey, self.hosts))
        layout = lay_out(plan, target, surveys)
        evidence = Evidence(plan, options.criteria, suites, suites, suites, hosts=surveys, layout=layout)
        run = Run(options, runner, evidence, SimpleNamespace(progress=lambda _: None, topology=None))
        run.session, run.shape = self, actual_shape(plan, target, surveys, layout)
        if "node" not in suites:
            detect_only(run)
        for suite in registry.named(suites):
            suite.collect(run)
        return runs.judged(run.evidence)

    def _survey(self, host):
        platform = self.others.get(host, self.platform)
        gpus = tuple(Gpu(platform.gpu, f"GPU-{n}", 80 << 30, 79 << 30) for n in range(platform.gpus))
        software = {"torch": "2.8.0", "nccl": "2.27.3", "backends": ("nccl",), "gpus": gpus}
        return HostSurvey(
            host, host, "3.12.3", "python", 96, 1 << 40, settings=self.platform.settings, **software
        )

    def run(self, step):
        results = []
        for task in step.tasks:
            settings = {**task.env_defaults, **self.platform.settings, **task.env}
            self.started.setdefault(step.name, settings)
            records, output = getattr(self, f"_{step.kind}")(step, task, settings)
            ending = (
                ("error", "`bench` ended with status 1")
                if step.kind == "engine" and self.engine[1]
                else ("done",)
            )
            end = TaskEnd(task.host, task.rank, task.group, *ending, log=f"logs/{step.name}/{task.rank}.log")
            log = SimpleNamespace(read=lambda text=output: text)
            results.append(TaskResult(task, end, tuple((name, [value]) for name, value in records), log))
        return StepResult(
            StepOutcome(step.name, step.kind, 1.0, tuple(one.end for one in results)), tuple(results)
        )

    def _node(self, step, task, settings):
        request, tree = decode(PreflightRequest, task.params), self.trees[task.host]
        key = (tree, request.wanted, repr(self.platform.settings))
        if key not in self.read:
            node = detect(tree.root, request.wanted, self.platform.settings, conf=())
            self.read[key] = node, read_readiness(str(tree.root), node)
        node, readiness = self.read[key]
        health = None
        if request.health:
            tool = partial(self._tool, task.host, node.gpus)
            with patch.object(nvidia, "ask", tool), patch.object(amd, "ask", tool):
                health = read_health(str(tree.root), node, request.gpus)
        found = HostPreflight(replace(node, host=task.host), readiness if request.readiness else None, health)
        return [("node", encode(found))], ""

    def _tool(self, host, addresses, tool, *arguments):
        assert tool == ("amd-smi" if "AMD" in self.platform.gpu else "nvidia-smi")
        if tool == "amd-smi":
            return tools.amd_smi(list(arguments), addresses, **self.amd)
        usual = tools.ON_A_BOARD if self.platform.nvswitch else tools.NO_FABRIC
        usual = tools.IN_A_RACK if self.platform.domain_gb_s else usual
        changes = self.fabrics.get(host, {})
        changes = changes if isinstance(changes, list) else [{}] * (len(addresses) - 1) + [changes]
        fabrics = [usual | change for change in changes]
        return tools.nvidia_smi(list(arguments), addresses, fabrics)

    def _baseline(self, step, task, settings):
        platform = self.others.get(task.host, self.platform)
        ring = platform.ring_gb_s * (1 if settings.get("NCCL_ALGO") == "Ring" else _NVLS_SPEED_UP)
        found = Baseline(task.host, task.gpu, platform.gpu, 700, 1500, 55, True, task.world, ring or None)
        return [("baseline", encode(found))], ""

    def _collectives(self, step, task, settings):
        over_nvlink = (
            self.platform.domain_gb_s and settings.get("NCCL_MNNVL_ENABLE") != "0" and self.nvlink_speed
        )
        readings = []
        for op, sizes in step.params["sizes"].items():
            busbw = (
                self.platform.domain_gb_s * self.nvlink_speed
                if over_nvlink
                else self._busbw(op, task, settings)
            )
            for index, size in enumerate(sizes):
                time_us = 30 + size * bus_factor(op, task.world) / busbw / 1e3
                readings.append(Reading(op, index, task.rank, size, time_us, 1, "", 5, size == sizes[-1]))
        return self._rank(step, task, settings, readings, over_nvlink)

    def _busbw(self, op, task, settings):
        ring, local = self.platform.busbw_gb_s * self.speed, self.platform.gpus
        if op == "all-to-all":
            way_out = self.platform.adapters_gb_s * self.speed or ring
            return 0.85 * way_out * (task.world - 1) / (local * (task.world - local))
        is_tree = op == "all-reduce" and not ("NCCL_ALGO" in settings and is_only_ring(settings))
        return ring * (_TREE_SPEED_UP if is_tree else 1)

    def _moe(self, step, task, settings):
        [case] = decode(MoeSweep, step.params).cases
        readings = []
        for op, size in (("moe-dispatch", case.dispatch_bytes), ("moe-combine", case.combine_bytes)):
            shape = (case.experts, case.top_k, case.hidden, case.tokens, 1, "fp8", "uniform", "exact")
            detail = MoeDetail(*shape, "per-rank", "triton", 20, self.moe_us, size, size // 2)
            readings.append(Reading(op, 0, task.rank, size, self.moe_us + 20, 1, "", 5, True, moe=detail))
        return self._rank(step, task, settings, readings, over_nvlink=False)

    def _probe(self, step, task, settings):
        platform = self.platform
        share = (platform.adapters_gb_s or platform.busbw_gb_s) / len(platform.rails)
        return [("speed", (platform.pair_gb_s or share) * self.speed)], ""

    def _engine(self, step, task, settings):
        logs = (self.nccl_log(replace(task, rank=gpu, gpu=gpu)) for gpu in range(self.platform.gpus))
        return [], "".join(logs) + (self.engine[0] if task.rank == 0 else "")

    def _rank(self, step, task, settings, readings, over_nvlink):
        rank = RankInfo(step.name, task.rank, task.world, task.host, 1, "nccl", settings=settings)
        records = [("rank", encode(rank)), *(("reading", encode(reading)) for reading in readings)]
        return records, self.nccl_log(task, over_nvlink)

    def nccl_log(self, task, over_nvlink=False):
        platform, network = self.platform, self.network or self.platform.network
        lines, devices = ["NCCL version 2.27.3+cuda12.8"], [task.gpu]
        if network == "Socket":
            lines, devices = (
                [*lines, "NET/IB : No device found.", "NET/Socket : Using [0]eth0:10.0.0.5<0>"],
                [0],
            )
        elif network in ("IB", "gIB"):
            offered = " ".join(f"[{index}]{name}:1/IB" for index, name in enumerate(platform.rails))
            lines.append(f"NET/{network} : Using {offered} [RO]; OOB eth0:10.0.0.5<0>")
            devices = range(len(platform.rails))[task.gpu :: platform.gpus]
        lines.append(f"Using network {network}")
        direct = "/GDRDMA" if platform.gpudirect and network != "Socket" else ""
        routes = ["P2P/MNNVL"] if over_nvlink else [f"NET/{network}/{device}{direct}" for device in devices]
        lines += [f"Channel 00/0 : {task.rank}[{task.gpu}] -> 0[0] [send] via {route}" for route in routes]
        return "".join(info(task.host, line, pid=100 + task.gpu) for line in lines)

    # What the engine suite asks of a session under MPI.
    remaining_s = 900

    def raise_if_over(self):
        pass

    def save_log(self, name, text):
        return SimpleNamespace(path=f"{name}.log", read=lambda: text)
