"""How far each node has got with starting its agent, from the labelled log of their step. Pure."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence

from fabricheck.formats.hostlist import compress
from fabricheck.model.findings import Finding, declare
from fabricheck.model.grouping import grouped
from fabricheck.model.wording import printable
from fabricheck.schedulers.launcher import start_fix
from fabricheck.schedulers.slurm.script import STARTED

_START_FAILED = declare(
    "slurm.start-failed",
    ["fail"],
    "The agent could not start on these nodes: the image, the runtime or the Python is missing or broken",
)
_START_TIMEOUT = declare(
    "slurm.start-timeout",
    ["fail"],
    "The container or the Python had not started at `--start-timeout`, or long after the other nodes'",
)

_KEPT_LINES = 200  # of each node; Enroot's whole log comes when it fails
_LABELLED = re.compile(r" *([0-9]+): (.*)")
_SPEAKER = re.compile(r"^(\[[-0-9T:.]+\] )?(slurmstepd[\w.-]*: )?(error: )?")
_GAVE_UP = re.compile(r"fabricheck: \S+: (.*)")
_TASKS_ENDED = re.compile(r"srun: error: \S+: tasks? ([-,0-9]+): (.*)")
_FROM_ENROOT = re.compile(r"pyxis: {2,}(.*)")
_CHATTER = re.compile(r"\[?(INFO|WARN)")
_TROUBLE = re.compile(
    r"error|fail|fatal|cannot|denied|no such|no space|not found|curl: |killed|signal \d", re.IGNORECASE
)
_PYXIS_ECHO = re.compile(
    r"pyxis: (child \d+ failed|printing|couldn't start container|if the image|import(ing|ed) )"
)


class Startup:
    def __init__(self, hosts: Sequence[str]) -> None:
        """`hosts` are in the order of the step's tasks."""
        self._hosts = hosts
        self._said: dict[str, deque[str]] = {host: deque(maxlen=_KEPT_LINES) for host in hosts}
        self._ended: dict[str, str] = {}
        self._gave_up: set[str] = set()
        self.started: set[str] = set()

    @property
    def waiting(self) -> list[str]:
        return [host for host in self._hosts if host not in self.started and host not in self._ended]

    @property
    def unexplained(self) -> set[str]:
        """Those whose task exited before its agent started, and that have not said why yet."""
        exited = {host for host, ending in self._ended.items() if ending.startswith("exited")}
        silent = exited - self.started - self._gave_up
        return {host for host in silent if not _pyxis_cause(self._said[host])}

    def take(self, line: str) -> None:
        if ended := _TASKS_ENDED.match(line):
            for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", ended[1]):
                for host in self._hosts[int(first) : int(last or first) + 1]:
                    self._ended.setdefault(host, ended[2].lower())
        elif (task := _LABELLED.match(line)) and int(task[1]) < len(self._hosts):
            host, words = self._hosts[int(task[1])], _SPEAKER.sub("", task[2].strip())
            if words == STARTED:
                self.started.add(host)
            elif gave_up := _GAVE_UP.fullmatch(words):
                self._ended[host] = gave_up[1]
                self._gave_up.add(host)
            elif words:
                self._said[host].append(re.sub(r"^(bash|environment|main): line \d+: ", "", words))

    def is_importing(self, host: str) -> bool:
        return self.last_words(host).startswith("pyxis: importing")

    def last_words(self, host: str) -> str:
        return _plain(self._said[host][-1]) if self._said[host] else ""

    def failures(self) -> Iterator[Finding]:
        failed = (host for host in self._hosts if host in self._ended and host not in self.started)
        for cause, hosts in grouped((self._cause(host), host) for host in failed).items():
            fix = start_fix(cause) or "Read logs/slurm.err in the run directory."
            yield _START_FAILED.fail(compress(hosts), f"could not start the agent: {cause}", fix).on(*hosts)

    def overdue(self, hosts: Sequence[str], what: str, waited_s: float) -> Iterator[Finding]:
        fix = "Raise --start-timeout, or give an image that is already a file."
        if self.started:
            fix = "Other nodes started long before: look at this one's disks, mounts and load."
        for words, alike in grouped((self.last_words(host), host) for host in hosts).items():
            message = f"had not started {what} after {waited_s:.0f} s"
            if words:
                message += f"; it last said: {words}"
            yield _START_TIMEOUT.fail(compress(alike), message, fix).on(*alike)

    def _cause(self, host: str) -> str:
        said, ending = list(self._said[host]), self._ended[host]
        if cause := _pyxis_cause(said):
            return _plain(cause)
        telling = [line for line in said if not _CHATTER.match(line) and not line.startswith("pyxis: ")]
        return _plain(telling[-1] if telling and ending.startswith("exit") else ending)


def _pyxis_cause(said: Sequence[str]) -> str:
    """Pyxis prints Enroot's log amid its own lines, and the first trouble in that log is the cause."""
    enroot = [match[1] for match in map(_FROM_ENROOT.fullmatch, said) if match]
    enroot = [line for line in enroot if not _CHATTER.match(line)]
    own = [line for line in said if line.startswith("pyxis: ") and not _PYXIS_ECHO.match(line)]
    if not any("spank" in line for line in said):  # the plugin did not fail
        return ""
    troubles = [line for line in (*enroot, *own) if _TROUBLE.search(line)]
    return next(iter(troubles or enroot[-1:] or own), "")


def _plain(line: str) -> str:
    return printable(" ".join(re.sub(r"\x1b\[[0-9;]*m", "", line).split()))[:400]
