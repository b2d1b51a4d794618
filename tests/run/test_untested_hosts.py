"""What a run says of hosts that it could not test."""

from dataclasses import replace

import pytest

from fabricheck.model.plan import Plan
from fabricheck.run.rules.hosts import judge_absences
from fabricheck.schedulers.kubernetes.faults import pod_fault
from fabricheck.schedulers.kubernetes.pod_state import PodState
from fabricheck.schedulers.session import interrupted
from fabricheck.suites.attribution import as_shared, is_of_all_hosts
from fabricheck.suites.evidence import Evidence
from tests import runs


@pytest.mark.parametrize(
    ("reason", "is_theirs"),
    [
        ("cordoned", True),
        ("Slurm has it as idle+drain (new fan)", True),
        ("Slurm has it as idle+drain (fabricheck: slow)", False),
        ("it is busy with another job", False),
    ],
)
def test_a_node_that_somebody_else_took_out_is_said_to_be_theirs(reason, is_theirs):
    [finding] = judge_absences(Evidence(Plan("run", "kubernetes", 2, 60, unavailable={"a": reason})))
    assert finding.fix.startswith("Somebody else took it out") == is_theirs


def test_an_image_that_no_host_can_pull_is_the_first_thing_to_check():
    waiting = {"name": "agent", "state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}}
    spec = {"nodeName": "a", "containers": [{"name": "agent", "image": "my/trian:1"}]}
    pod = PodState({"metadata": {"name": "p"}, "spec": spec, "status": {"containerStatuses": [waiting]}})
    in_a_pod = pod_fault(pod, attached=False)
    on_slurm = in_a_pod.but(id="slurm.start-failed", message="manifest unknown", fix="Read the log.")
    for finding, start in ((in_a_pod, " (my/trian:1)"), (on_slurm, ". Read the log.")):
        shared = as_shared(finding, ["a", "b"])
        assert shared.fix.startswith(f"Check the image's name and tag{start}")
        assert is_of_all_hosts(shared) and "switch" not in shared.fix


def test_an_interruption_reads_as_a_sentence():
    report = runs.judged(replace(runs.evidence(2), faults=(interrupted(),)))
    assert {one.reason for one in report.host_verdicts.values()} == {
        "the run was interrupted; the results so far are kept"
    }
