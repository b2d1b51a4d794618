"""Real supervisors whose tasks are made up: nodes of 8 GPUs, of which `scale.py` starts thousands.

    scale_nodes.py NODE.json lead PORT NODES
    scale_nodes.py NODE.json join PORT NODES SHARE SHARES

It runs on this checkout's agent and on that of release 0.1, whichever is on the path.
"""

import argparse
import asyncio
import gc
import json
import os
import random
import re
import resource
import sys
from functools import cache
from types import SimpleNamespace

from fabricheck.agent.supervisor import child, command, host
from fabricheck.model.codec import decode

IS_0_1 = not hasattr(host, "Processes")
GPUS, CHANNELS = 8, 16
RAILS = [f"mlx5_{number}" for number in (0, 3, 4, 5, 6, 9, 10, 11)]
MODEL = "NVIDIA H100 80GB HBM3"
RANK, GPU, ADDRESS = "987654", "7777", "10.255.255.255"  # in the log of any rank
TOKEN = "a benchmark on loopback"


def name_of(number):
    return f"gpu{number:04}"


def has_a_slow_adapter(name):
    return int(name[3:]) % 256 == 77


def nccl_lines(world, settings, *, all_to_all):
    """What NCCL 2.27 prints with INIT,BOOTSTRAP,ENV,NET. An all-to-all adds four lines for each peer."""
    comm = f"comm 0x55d1c0a8e2f0 rank {RANK} nranks {world} cudaDev {GPU} nvmlDev {GPU} busId 1b000"
    yield from (f"{name} set by environment to {value}" for name, value in settings)
    yield f"Bootstrap: Using eth0:{ADDRESS}<0>"
    yield "cudaDriverVersion 12080"
    yield "NCCL version 2.27.3+cuda12.8"
    yield "NET/Plugin: Could not find: libnccl-net.so. Using internal net plugin."
    for index, rail in enumerate(RAILS):
        yield f"NET/IB: [{index}] {rail}:uverbs{index}:1/IB provider=Mlx5 speed=400000 context=0x55d1c1 ar=1"
        yield f"NET/IB : Made virtual device [{index}] name={rail} speed=400000 ndevs=1"
    offered = " ".join(f"[{index}]{rail}:1/IB" for index, rail in enumerate(RAILS))
    yield f"NET/IB : Using {offered} [RO]; OOB eth0:{ADDRESS}<0>"
    yield "Using network IB"
    yield f"ncclCommInitRankConfig {comm} commId 0x6cd1a3fda438051b - Init START"
    yield "Bootstrap timings total 0.252492 (create 0.000047, send 0.000145, recv 0.251826, ring 0.000067)"
    yield from (f"NET/IB : GPU Direct RDMA Enabled for HCA {n} '{rail}'" for n, rail in enumerate(RAILS))
    yield f"comm 0x55d1c0a8e2f0 rank {RANK} nRanks {world} nNodes {world // GPUS} localRanks 8 MNNVL 0"
    yield "Trees " + " ".join(f"[{channel}] 1/-1/-1->0->-1" for channel in range(CHANNELS))
    yield "P2P Chunksize set to 131072"
    yield "16 coll channels, 16 collnet channels, 0 nvls channels, 16 p2p channels, 2 p2p channels per peer"
    yield f"ncclCommInitRankConfig {comm} commId 0x6cd1a3fda438051b - Init COMPLETE"
    yield from (f"Channel {n:02}/0 : {RANK}[{GPU}] -> 1[1] via P2P/CUMEM" for n in range(CHANNELS))
    for peer in range(GPUS, world if all_to_all else 2 * GPUS):
        route = f"via NET/IB/{GPU}/GDRDMA/Shared"
        yield f"Channel 02/1 : {RANK}[{GPU}] -> {peer}[{peer % GPUS}] [send] {route}"
        yield f"Channel 02/1 : {peer}[{peer % GPUS}] -> {RANK}[{GPU}] [receive] {route}"
        yield f"NET/IB: NCCL Dev {GPU} IbDev {GPU} Port 1 qpn {2000 + peer} mtu 5 LID {peer // 3} key=0x18"
        yield f"NET/IB: IbDev {GPU} Port 1 qpn {2000 + peer} set_ece={{supported=1, vendor_id=0x15b3}}"
    yield "Connected all rings, use ring PXN 0 GDR 1"
    yield f"{comm} - Destroy COMPLETE"


@cache
def what_is_sent_of_a_log(world, settings, all_to_all, log_filter):
    """No one machine can write every rank's log, so one goes through the real digest once.

    Release 0.1 would send 27 GB at 1,024 nodes. It is spared the lines of the all-to-all.
    """
    lines = nccl_lines(world, settings, all_to_all=all_to_all and not IS_0_1)
    text = "".join(f"HOST:410{GPU}:420{GPU} [{GPU}] NCCL INFO {line}\n" for line in lines)
    if not log_filter:
        return text
    from fabricheck.agent.supervisor.digest import Digest
    from fabricheck.agent.wire import unsqueeze
    from fabricheck.model.steps import LogFilter

    return Digest(decode(LogFilter, unsqueeze(log_filter))).of(text)


class MadeUpChild(child.Child):
    found = ""  # what the node task finds, as JSON
    turns = None  # a few tasks at a time, so that this process keeps sending every host's heartbeat

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.told, self.host = {}, self.task.host
        self.params = {**self._order["params"], **self.task.params}
        self.random = random.Random(f"{self._order['name']} {self.host} {self.task.rank} {self.task.gpu}")

    def tell(self, message):
        heard = self.awaited(message["key"])
        if not heard.done():
            heard.set_result(message["value"])

    def awaited(self, key):
        return self.told.setdefault(key, asyncio.get_running_loop().create_future())

    def emit(self, name, value):
        self._position = [self._position[0] + 1, 0, name]
        if IS_0_1:
            self._send({"type": "record", "name": name, "value": value})
        else:
            self._note_record(name, value)

    async def _supervise(self):
        if self._order["kind"] == "probe":
            await self.probe()
        else:
            async with self.turns:
                getattr(self, self._order["kind"])()
                await asyncio.sleep(0)
        return {"ending": "done", "detail": ""}

    def about(self, value):
        return value * self.random.gauss(1, 0.01)

    def uuid(self, gpu):
        return f"GPU-{random.Random(f'{self.host} {gpu}').getrandbits(128):032x}"

    def survey(self):
        addresses = json.loads(MadeUpChild.found)["detection"]["gpus"]
        memory = {"memory_bytes": 80 << 30, "free_bytes": 79 << 30}
        gpus = [
            {"name": MODEL, "uuid": self.uuid(n), "pci": pci, **memory} for n, pci in enumerate(addresses)
        ]
        machine = {"name": self.host, "hostname": self.host, "cpus": 112, "free_memory_bytes": 1 << 40}
        python = {"python": "3.12.3", "executable": "python3", "torch": "2.8.0", "cuda": "12.8"}
        devices = {"gpus": gpus, "has_gpu_devices": True, "has_rdma": True}
        self.emit("survey", {**machine, **python, **devices, "nccl": "2.27.3", "backends": ["nccl", "gloo"]})

    def environment(self):
        self.emit("software", {"host": self.host, "system": "Ubuntu 24.04", "driver": "570.86.15"})

    def node(self):
        own = random.Random(self.host)
        text = re.sub(r"0x[0-9a-f]{16}", lambda _: f"{own.getrandbits(64):#018x}", MadeUpChild.found)
        found = json.loads(re.sub(r"GPU-(\d)", lambda gpu: self.uuid(gpu[1]), text))
        found["detection"]["host"] = self.host
        for counters in found["health"]["counters"].values():
            counters.update({name: own.getrandbits(40) for name in counters if "packets" in name})
        self.emit("node", {"detection": found["detection"]})
        self.emit("node", found if self.params["readiness"] else {**found, "readiness": None})

    def baseline(self):
        self.join_group()
        speeds = {
            "matmul_tflop_s": 700,
            "copy_gb_s": 1500,
            "host_copy_gb_s": 55,
            "all_reduce_busbw_gb_s": 370,
        }
        figures = {name: self.about(value) for name, value in speeds.items()}
        self.emit(
            "baseline", {"host": self.host, "gpu": self.task.gpu, "model": MODEL, "peers": 8, **figures}
        )

    def collectives(self):
        self.join_group(all_to_all=True)
        world = self.task.world
        for op, sizes in self.params["sizes"].items():
            passes = {"all-reduce": 2}.get(op, 1)
            busbw_gb_s = 42 if op in ("all-to-all", "send-recv") else 365
            for index, size in enumerate(sizes):
                time_us = round(self.about(60 + size * passes * (world - 1) / world / busbw_gb_s / 1e3), 3)
                what = {"op": op, "index": index, "rank": self.task.rank, "bytes": size}
                timing = {"time_us": time_us, "spread_us": round(time_us / 200, 3), "method": "cuda-events"}
                rest = {"iterations": 20, "last": size == sizes[-1], "wrong": None, "moe": None}
                rest |= {} if IS_0_1 else {"graph_mixing": False}
                self.emit("reading", {**what, **timing, **rest})

    def training(self):
        self.join_group()
        where = {"rank": self.task.rank, "host": self.host, "hostname": self.host}
        times = {"timed_steps": 397, "seconds": self.about(4), "communication_s": self.about(1)}
        self.emit("trained", {**where, "digest": "9f2c" * 16, "finite": True, **times})
        if self.task.rank == 0:
            samples = {"train_samples": 4000, "held_out_samples": 1000}
            self.emit("outcome", {**samples, "accuracy_percent": 99.5, "reference_errors": [1e-7] * 3})

    def join_group(self, all_to_all=False):
        task, number = self.task, int(self.host[3:])
        settings = {**task.env_defaults, **task.env, "NCCL_DEBUG": "INFO"}
        log_filter = self._order.get("log_filter")
        if IS_0_1 or not self._transcript._waits:
            logged = tuple(item for item in settings.items() if item[0].startswith("NCCL_"))
            log = what_is_sent_of_a_log(task.world, logged, all_to_all, log_filter)
            log = log.replace("HOST:", f"{self.host}:").replace(RANK, str(task.rank))
            log = log.replace(GPU, str(task.gpu))
            self._send(
                {"type": "output", "text": log.replace(ADDRESS, f"10.0.{number // 250}.{number % 250}")}
            )
        seat = {"step": self._order["name"], "rank": task.rank, "world": task.world, "host": self.host}
        process = {"pid": 4100 + task.gpu, "backend": "nccl", "gpu_uuid": self.uuid(task.gpu)}
        self.emit("rank", {**seat, **process, "settings": settings})

    async def probe(self):
        rank, is_slow = self.task.rank, has_a_slow_adapter(self.host) and self.task.gpu == 3
        if rank == 0:
            self._send(
                {"type": "publish", "key": "unique id", "value": [self.random.randbytes(128).hex(), is_slow]}
            )
        _, first_is_slow = await self.awaited("unique id")
        if rank == 1 and is_slow:  # only so that the other end knows what to make up
            self._send({"type": "publish", "key": "slow", "value": True})
        self.emit("latency", self.about(9))
        for sender in self.params["senders"]:
            self._send({"type": "arrive", "key": f"from rank {sender}"})
            await self.awaited(f"from rank {sender}")
        if rank in self.params["senders"]:
            self.emit("speed", self.about(15 if is_slow or first_is_slow or "slow" in self.told else 48))


async def join(port, names):
    MadeUpChild.turns = asyncio.Semaphore(32)
    options = argparse.Namespace(join="127.0.0.1", ports=[port], token=TOKEN, lifetime=3600)
    members = []
    for name in names:
        members.append(asyncio.ensure_future(command._join(name, options)))
        await asyncio.sleep(0.002)  # this one process cannot shake thousands of hands at once
    await asyncio.gather(*members, return_exceptions=True)


def main(node_file, role, port, nodes, share=0, shares=1):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with open(node_file) as file:
        MadeUpChild.found = file.read()
    host.Child, host.Processes = MadeUpChild, lambda: SimpleNamespace(close=lambda: None)
    gc.set_threshold(200_000)  # this one process holds the tasks of thousands of nodes
    host.HEARTBEAT_S *= max(1, int(nodes) / 1024)  # two cores cannot send more
    if role == "join":
        asyncio.run(join(int(port), map(name_of, range(1 + int(share), int(nodes), int(shares)))))
        return
    MadeUpChild.turns, os.environ["FABRICHECK_AGENT_TOKEN"] = asyncio.Semaphore(32), TOKEN
    where = ["--port", port, "--bind", "127.0.0.1"]
    command.main(["supervise", "--name", name_of(0), "--nodes", nodes, *where, "--stdio"])


if __name__ == "__main__":
    main(*sys.argv[1:])
