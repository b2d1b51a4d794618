"""Hosts that are slow alike over TCP cannot vouch for each other."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from fabricheck.locate.agents import AgentProber
from fabricheck.locate.suite import collect
from fabricheck.model.criteria import Criteria
from fabricheck.model.node import Detection
from fabricheck.model.plan import Plan
from fabricheck.model.preflight import HostPreflight
from fabricheck.model.steps import Task
from fabricheck.node.interfaces import read_interfaces
from fabricheck.run.verdict import judge
from fabricheck.suites.evidence import Evidence
from fabricheck.suites.node.evidence import PreflightEvidence
from fabricheck.suites.options import CheckOptions

THROTTLED_GB_S = 0.018


@pytest.fixture
def probed(tmp_path, monkeypatch):
    def detection(host, mbit_s):
        for name, speed in (("eth0", mbit_s), ("unused", 400_000)):
            (folder := tmp_path / host / "sys/class/net" / name).mkdir(parents=True)
            (folder / "speed").write_text(f"{speed}\n")
        interfaces = tuple(read_interfaces(str(tmp_path / host)))
        return Detection(host, interfaces=interfaces, env={"GLOO_SOCKET_IFNAME": "eth0"})

    def probed(gb_s, links_mbit_s, one_machine=False, ignore=()):
        monkeypatch.setattr(AgentProber, "__call__", lambda _, number, pairs, ports: [gb_s] * len(pairs))
        nodes = {f"n{n}": HostPreflight(detection(f"n{n}", speed)) for n, speed in enumerate(links_mbit_s)}
        evidence = Evidence(
            Plan("test", "kubernetes", len(nodes), 60, one_machine=one_machine),
            layout=tuple(map(Task, nodes)),
            preflight=PreflightEvidence(nodes),
            criteria=Criteria(ignore=ignore),
        )
        run = SimpleNamespace(hosts=tuple(nodes), evidence=evidence, options=CheckOptions(quick=True))
        run.topology, run.progress = None, lambda _: None
        run.with_detected = lambda task: task
        run.record = lambda **found: setattr(run, "evidence", replace(evidence, **found))
        collect(run)
        done = replace(run.evidence, suites=("locate",), begun=("locate",), finished=("locate",))
        return judge(done, command="locate", started="2026-01-01T00:00:00Z", duration_s=1)

    return probed


@pytest.mark.parametrize(
    ("links", "advice"),
    [((10_000, 10_000), "a third host"), ((100, 25_000), "a third host"), ((-1, 10_000, 10_000), "share")],
)
def test_pairs_far_below_their_links_speed_prove_no_host(probed, links, advice):
    report = probed(THROTTLED_GB_S, links)
    [finding] = [one for one in report.findings if one.level not in ("pass", "skip")]
    assert (finding.id, report.verdict) == ("locate.below-floor", "unknown")
    assert "0.144 Gb/s" in finding.message and advice in finding.fix
    assert [one.verdict for one in report.host_verdicts.values()] == ["unknown"] * len(links)
    assert not report.evidence.locate.safe_hosts


@pytest.mark.parametrize(
    ("gb_s", "links", "more"),
    [
        (0.5, (400_000, 400_000), {}),  # one stream does not fill a fast link
        (0.11, (1000, 25_000), {}),
        (0.011, (100, 100), {}),
        (THROTTLED_GB_S, (-1, ""), {}),
        (THROTTLED_GB_S, (10_000, 10_000), {"one_machine": True}),
        (THROTTLED_GB_S, (10_000, 10_000), {"ignore": ("locate.below-floor",)}),
    ],
)
def test_a_pair_that_fits_its_link_or_has_no_known_one_passes(probed, gb_s, links, more):
    assert probed(gb_s, links, **more).safe_hosts == ("n0", "n1")
