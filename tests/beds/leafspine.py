"""A real routed leaf-spine with LLDP and sshd. `leafspine.sh` gives its names and addresses.

Each fault is a context manager. A link is named by its ends: `("leaf1", "spine2")` or `("h3", "leaf1")`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support import wait_until

SCRIPT = Path(__file__).with_suffix(".sh")


class LeafSpine:
    def __init__(self, directory, hosts, rails, per_leaf, spines):
        self.directory, self._rails, self._per_leaf = directory, rails, per_leaf
        self.hosts = [f"h{number + 1}" for number in range(hosts)]
        self.leaves = [f"leaf{number + 1}" for number in range(-(-hosts // per_leaf) * rails)]
        self.spines = [f"spine{number + 1}" for number in range(spines)]
        self._settings = {"HOSTS": hosts, "RAILS": rails, "PER_LEAF": per_leaf, "SPINES": spines}
        self.over_ssh = ("--on", "ssh", f"--ssh-arg=-F{directory}/config")

    def start(self, *command, **options):
        """A command on the controller, as a Popen in a process group of its own."""
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("FABRICHECK_")
        }
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [SCRIPT, "run", self.directory, *map(str, command)],
            env=environment,
            cwd=self.directory / "home",
            text=True,
            start_new_session=True,
            **(pipes | options),
        )

    def run(self, *command, timeout=240):
        with self.start(*command) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            except BaseException:
                os.killpg(process.pid, 9)
                raise
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def fabricheck(self, *arguments, **options):
        return self.run(sys.executable, "-m", "fabricheck", *arguments, **options)

    def on(self, node, *command):
        """What a command prints on a host or a switch."""
        return self.control("node", node, *command)

    def control(self, action, *arguments, **settings):
        env = os.environ | {name: str(value) for name, value in self._settings.items()} | settings
        command = [SCRIPT, action, self.directory, *map(str, arguments)]
        done = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{action} {arguments}: {done.stderr}"
        return done.stdout

    def leftovers(self):
        """The processes and files that runs have left, on the hosts and the controller."""
        lines = self.run("ps", "-wweo", "stat=,args=").stdout.splitlines()
        own = ("lldpd", "[listener]", "sleep infinity", "sleep 3600", "_init", "ps -wweo")
        processes = [line for line in lines if line[0] != "Z" and not any(word in line for word in own)]
        return processes + [str(path) for path in self.directory.glob("tmp/*/*")]

    def await_lldp(self):
        """Until every node has heard all its neighbours."""
        expected = dict.fromkeys(self.hosts, 1 + self._rails) | dict.fromkeys(self.spines, len(self.leaves))
        seats = [self.seat(host, rail)[0] for host in self.hosts for rail in range(self._rails)]
        expected |= {leaf: seats.count(leaf) + len(self.spines) for leaf in self.leaves}
        for node, number in expected.items():
            wait_until(lambda node=node, number=number: self._neighbours(node) == number, f"LLDP on {node}")

    def _neighbours(self, node):
        return self.on(node, "sh", "-c", "lldpcli show neighbors || true").count("SysName")

    def seat(self, host, rail):
        """The leaf and port that a host's rail is meant for."""
        pod, place = divmod(self.hosts.index(host), self._per_leaf)
        return self.leaves[pod * self._rails + rail], f"swp{place + 1}"

    def ends(self, lower, upper):
        """Both ends of a link, as (node, interface)."""
        if lower in self.hosts:
            rail = self.leaves.index(upper) % self._rails
            return (lower, f"eth{rail}"), self.seat(lower, rail)
        return (lower, f"swp{11 + self.spines.index(upper)}"), (upper, f"swp{1 + self.leaves.index(lower)}")

    def throttled(self, lower, upper, rate="100mbit"):
        return self.throttled_ports(self.ends(lower, upper), rate)

    def throttled_ports(self, ports, rate="100mbit"):
        limit = f"tc qdisc add dev {{0}} root tbf rate {rate} burst 128kb latency 100ms"
        return self._on_ports(ports, limit, "tc qdisc del dev {0} root")

    def lossy(self, lower, upper, percent=10):
        return self._filtered(
            self.ends(lower, upper), f"numgen random mod 1000 lt {round(10 * percent)} drop"
        )

    def dead(self, lower, upper):
        """It carries nothing and stays up, so the routes still use it."""
        return self._filtered(self.ends(lower, upper), "drop")

    def small_mtu(self, lower, upper, mtu=1500):
        return self._on_ports(
            self.ends(lower, upper), f"ip link set {{0}} mtu {mtu}", "ip link set {0} mtu 9000"
        )

    def rewriting_dscp(self, lower, upper, dscp=0):
        return self._filtered(self.ends(lower, upper), f"ip dscp set {dscp}")

    @contextmanager
    def whole_spine(self, spine, fault, *arguments):
        """A fault on each of its links: `bed.whole_spine("spine2", bed.lossy, 5)`."""
        with ExitStack() as faults:
            for leaf in self.leaves:
                faults.enter_context(fault(leaf, spine, *arguments))
            yield

    @contextmanager
    def moved(self, host, rail, leaf, port):
        """The cable leads elsewhere. No route follows it."""
        self.control("plug", host, rail, leaf, port)
        try:
            yield
        finally:
            self.control("plug", host, rail, *self.seat(host, rail))

    def refusing_ssh(self, host):
        return self._firewalled(host, "tcp dport 22 reject with tcp reset")

    def silent(self, host):
        return self._firewalled(host, "drop")

    @contextmanager
    def unknown_key(self, host):
        path, address = self.directory / "known_hosts", f"10.99.0.{host[1:]} "
        original = path.read_text()
        path.write_text("".join(line for line in original.splitlines(True) if not line.startswith(address)))
        try:
            yield
        finally:
            path.write_text(original)

    def without(self, host, folder):
        """The folder is empty on this host."""
        return self._changed(host, ["mount", "-t", "tmpfs", "empty", folder], ["umount", folder])

    @contextmanager
    def without_lldpd(self, node):
        self.on(node, "sh", "-c", 'kill "$(cat /run/lldpd.pid)"')
        wait_until(lambda: not self._neighbours(node), "lldpd to end")
        try:
            yield
        finally:
            self.control("lldpd", node)

    def _firewalled(self, host, rule):
        table = f"table inet fault {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
        return self._changed(host, ["nft", table], ["nft", "delete table inet fault"])

    def _filtered(self, ports, rule):
        chain = f"chain in {{{{ type filter hook ingress device {{0}} priority 0; {rule}; }}}}"
        return self._on_ports(
            ports, f"nft table netdev {{0}} {{{{ {chain}; }}}}", "nft delete table netdev {0}"
        )

    @contextmanager
    def _on_ports(self, ports, change, undo):
        with ExitStack() as changes:
            for node, port in ports:
                changes.enter_context(
                    self._changed(node, change.format(port).split(), undo.format(port).split())
                )
            yield

    @contextmanager
    def _changed(self, node, change, undo):
        self.on(node, *change)
        try:
            yield
        finally:
            self.on(node, *undo)


@contextmanager
def leafspine_bed(hosts=8, rails=2, per_leaf=4, spines=4, **settings):
    directory = Path(tempfile.mkdtemp(prefix="fabricheck-leafspine-", dir="/var/tmp"))
    directory.chmod(0o755)
    bed = LeafSpine(directory, hosts, rails, per_leaf, spines)
    try:
        bed.control("up", **settings)
        yield bed
    finally:
        bed.control("down")
        shutil.rmtree(directory)


@pytest.fixture(scope="module")
def leafspine():
    with leafspine_bed() as bed:
        yield bed
