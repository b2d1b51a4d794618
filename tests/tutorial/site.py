"""The tutorial's cluster: the leaf-spine bed, on which Slurm is installed halfway through."""

import os
import shlex
import sys
from pathlib import Path

from tests.support import wait_until

SLURM_CONF = """\
ClusterName=tutorial
SlurmctldHost=ctl
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool/%n
SlurmctldLogFile={0}/slurmctld.log
SlurmdLogFile={0}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
NodeName=h[1-8] CPUs=8 RealMemory=4000
PartitionName=train Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


class Site:
    def __init__(self, bed):
        self.bed, self.home, self._slurm = bed, bed.directory / "home", bed.directory / "slurm"
        self.variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "SLURM_CONF": self._slurm / "slurm.conf",
        }
        bed.run("mount", "--bind", bed.directory / "config", "/etc/ssh/ssh_config")

    def shell(self, line):
        """What a terminal on the login host would show."""
        return self.bed.run(*self._with_variables("bash", "-c", f"exec 2>&1; {line}")).stdout

    def install_slurm(self):
        folder = self._slurm
        for name in ("state", "spool"):
            (folder / name).mkdir(parents=True)
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        with (self.bed.directory / "hosts").open("a") as hosts:
            hosts.writelines(["10.99.0.254 ctl\n", *(f"10.99.0.{h[1:]} {h}\n" for h in self.bed.hosts)])
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed"))
        started = self.shell(shlex.join(["munged", "--force", f"--socket={folder}/munge.socket", *files]))
        started += self.shell("/usr/sbin/slurmctld -c >/dev/null 2>&1")
        for host in self.bed.hosts:
            self.bed.on(host, *self._with_variables("sh", "-c", "/usr/sbin/slurmd >/dev/null 2>&1"))
        self.await_idle(started)

    def await_idle(self, note=""):
        wait_until(lambda: self.shell("sinfo -h -o '%D %t'").strip() == "8 idle", f"idle nodes {note}")

    def _with_variables(self, *command):
        return ["env", *(f"{name}={value}" for name, value in self.variables.items()), *command]
