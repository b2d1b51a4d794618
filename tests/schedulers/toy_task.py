"""Installed as `sitecustomize`: a quick task without torch takes the place of the survey."""

import gc
import os
import resource
import signal
import subprocess
import sys
import time


def kill_the_supervisor():
    with open(f"/proc/{os.getppid()}/stat") as forker:
        os.kill(int(forker.read().rpartition(") ")[2].split()[1]), signal.SIGKILL)


def write_a_log(context, act):
    if act == "flood":
        sys.stdout.write("first\n" + ("x" * 99 + "\n") * 400_000 + "last\n")
    if act.startswith("nccl"):
        for peer in range(3000):
            print(f"node:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> {peer}[0] [send] via NET/IB/0")
        context.emit("many", list(range(1000)))
        for rank in range(40):
            context.emit("wrong", {"rank": rank, "elements": 1, "senders": [rank], "at_fault": False})
        assert act == "nccl", "bad luck"
    if act == "noise":
        for _ in range(800):
            print(os.urandom(1000).hex())


def run(context):
    act = context.params(dict[str, str]).get("act", "")
    if act == "hang at the start":
        time.sleep(600)
    assert gc.isenabled()
    context.checkpoint("first")
    if context.task.rank == 0:
        context.publish("word", f"from {context.task.host}")
    context.emit("heard", context.receive("word"))
    context.emit("pid", os.getpid())
    if act == "print":
        print("HF_TOKEN=abc", os.environ.get("MY_PASSWORD"), os.environ.get("FABRICHECK_AGENT_TOKEN"))
        context.emit("env", {name: os.environ.get(name, "") for name in ("NCCL_A", "NCCL_B", "NCCL_C")})
    write_a_log(context, act)
    if act == "orphan":
        context.emit("pid", subprocess.Popen(["sleep", "600"]).pid)
    if act == "kill-supervisor":
        kill_the_supervisor()
    if act == "abort":
        print("NCCL WARN NET/IB: Got completion from peer 10.0.0.2 with status=12")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
    if act == "dawdle":
        time.sleep(1.5)
    if act == "raise":
        raise ValueError("bad luck")
    if act == "wait":
        context.checkpoint("second")
    if act in ("wait", "lag", "kill-supervisor"):
        time.sleep(600)


sys.modules["fabricheck.agent.survey"] = sys.modules[__name__]
