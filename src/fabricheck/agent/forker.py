"""A process that imports what tasks need once, and forks a fresh process for each of them."""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import socket
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from fabricheck.agent import worker
from fabricheck.agent.kinds import KINDS, USUAL_KINDS
from fabricheck.agent.wire import FORK_REQUEST_BYTES

_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg")


def main(argv: list[str]) -> int:
    """`task fork FD` serves the supervisor on that socket. `task FD` is a task that could not be forked."""
    worker.die_with_the_parent()
    if argv[1] != "fork":
        worker.serve(int(argv[1]))
    warnings.filterwarnings("ignore", message=".*fork.*", category=DeprecationWarning)
    gc.disable()  # imports leave little garbage, and looking for it takes a quarter of their time
    Forker(socket.socket(fileno=int(argv[2]))).serve()
    return 0


class Forker:
    """A request names modules, and brings four pipes. On the last go the process id, and then its status."""

    def __init__(self, supervisor: socket.socket) -> None:
        self._supervisor = supervisor
        self._status_pipes: dict[int, int] = {}  # by process id
        self._is_spoiled = False
        self._woken, self._wake = socket.socketpair()

    def serve(self) -> None:
        self._wake.setblocking(False)
        signal.set_wakeup_fd(self._wake.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        poller = select.poll()
        poller.register(self._supervisor, select.POLLIN)
        poller.register(self._woken, select.POLLIN)
        ahead = [KINDS[kind] for kind in USUAL_KINDS]
        while True:
            ready = dict(poller.poll(0 if ahead else None))
            if ahead and not ready:
                self._import([ahead.pop(0)])
            if self._woken.fileno() in ready:
                self._woken.recv(4096)
                self._report_ends()
            if self._supervisor.fileno() in ready:
                request, pipes, _, _ = socket.recv_fds(self._supervisor, FORK_REQUEST_BYTES, 4)
                if not request:
                    return
                self._import(json.loads(request))
                self._fork(*pipes)

    def _import(self, modules: list[str]) -> None:
        """After a failed import, a task must start afresh to show the error as it really is."""
        try:
            for module in modules if not self._is_spoiled else ():
                import_module(module)
        except Exception:
            self._is_spoiled = True
        self._is_spoiled = self._is_spoiled or _has_opened_a_gpu()
        gc.freeze()  # or each child's collector would copy every page

    def _fork(self, orders: int, output: int, events: int, status: int) -> None:
        if not (pid := os.fork()):
            os.close(status)
            self._become_a_task(orders, output, events)
        for pipe in (orders, output, events):
            os.close(pipe)
        self._status_pipes[pid] = status
        _write_number(status, pid)

    def _become_a_task(self, orders: int, output: int, events: int) -> NoReturn:
        try:
            os.setsid()
            worker.die_with_the_parent()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for stream, pipe in enumerate((orders, output, output)):
                os.dup2(pipe, stream)
            for pipe in (orders, output, *self._status_pipes.values()):
                os.close(pipe)
            for connection in (self._supervisor, self._woken, self._wake):
                connection.close()
            if self._is_spoiled:
                os.set_inheritable(events, True)
                os.execv(sys.executable, [sys.executable, "-u", sys.argv[0], "task", str(events)])
            gc.enable()
            worker.serve(events)
        finally:
            os._exit(1)

    def _report_ends(self) -> None:
        for pid in list(self._status_pipes):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                _write_number(self._status_pipes[pid], os.waitstatus_to_exitcode(status))
                os.close(self._status_pipes.pop(pid))


def _write_number(pipe: int, number: int) -> None:
    with suppress(OSError):  # the supervisor may have given the task up
        os.write(pipe, b"%d\n" % number)


def _has_opened_a_gpu() -> bool:
    """A GPU's driver does not work in the child of a process that has used it."""
    with suppress(OSError):
        for number in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/self/fd/{number}").startswith(_GPU_DEVICES):
                    return True
    return False
