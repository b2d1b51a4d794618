"""Several real supervisors, started from the zip, on this machine."""

import os
import shutil
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from fabricheck.model.measurements import WrongData
from fabricheck.model.steps import Step, Task
from fabricheck.schedulers import live_step, roster
from fabricheck.schedulers.base import RunFault
from fabricheck.schedulers.pipe import PipeChannel
from fabricheck.suites.rules import blame
from tests.support import ids, is_running, local_session, wait_until


@pytest.fixture
def toy(tmp_path):
    shutil.copy(Path(__file__).with_name("toy_task.py"), tmp_path / "sitecustomize.py")

    @contextmanager
    def session(hosts=3, env=(), **target):
        with local_session(tmp_path, hosts, env=(f"PYTHONPATH={tmp_path}", *env), **target) as started:
            yield started

    return session


def step(*acts, **settings):
    tasks = (Task(f"node{rank}", rank, len(acts), params={"act": act}) for rank, act in enumerate(acts))
    return Step("survey", "toy", tuple(tasks), **settings)


def on_each(hosts):
    return Step("survey", "toy", tuple(Task(host, group=host) for host in hosts))


def test_one_allocation_serves_many_steps_with_fresh_processes(toy):
    with toy() as session:
        results = [session.run(step("", "", "")) for _ in range(3)]
    assert [result.outcome.name for result in results] == ["toy", "toy-2", "toy-3"]
    assert all(result.records("heard", str) == ["from node0"] * 3 for result in results)
    assert len({pid for result in results for pid in result.records("pid", int)}) == 9


def test_a_worker_stays_until_it_hangs_or_other_work_comes(toy):
    def pid(act="", worker="mlx5_0"):
        task = Task("node0", params={"act": act}, worker=worker)
        result = session.run(Step("survey", "toy", (task,), timeout_s=2 if act else None))
        assert result.tasks[0].output.count("process") == 1
        return result.records("pid", int)[0]

    with toy(1) as session:
        first, again, hung, replaced = pid(), pid(), pid("wait"), pid()
        assert first == again == hung != replaced and not is_running(hung)
        assert pid(worker=None) != replaced and not is_running(replaced)


@pytest.mark.parametrize(
    ("fault", "ending"), [("raise ImportError('libcudnn')", "error"), ("os.abort()", "crashed")]
)
def test_a_pytorch_that_breaks_the_forker_shows_its_fault_in_the_task(toy, tmp_path, fault, ending):
    (tmp_path / "torch.py").write_text(f"import os, resource\nresource.setrlimit(4, (0, 0))\n{fault}")
    with toy(1) as session:
        [task] = session.run(Step("baseline", "toy", (Task("node0"),))).tasks
        assert task.end.ending == ending and ("libcudnn" in task.end.detail or "SIGABRT" in task.end.detail)
        assert session.run(step("")).ok


def test_a_failure_stops_its_own_group_and_no_other(toy):
    tasks = (
        Task("node0", 0, 2, "bad", params={"act": "wait"}),
        Task("node1", 1, 2, "bad", params={"act": "raise"}),
        Task("node1", 0, 2, "good"),
        Task("node2", 1, 2, "good"),
    )
    with toy() as session:
        result = session.run(Step("survey", "toy", tasks))
    assert [task.end.ending for task in result.tasks] == ["stopped", "error", "done", "done"]
    [finding] = blame(result.outcome)
    assert (finding.id, finding.subject) == ("rank.error", "node1 rank 1")
    assert "ValueError: bad luck" in result.tasks[1].output


@pytest.mark.cluster
def test_a_stall_names_the_task_that_is_behind(toy):
    with toy() as session:
        result = session.run(step("wait", "lag", "wait", stall_s=3.5))
        assert session.run(step("", "", "")).ok
    assert [(f.id, f.subject) for f in blame(result.outcome)] == [("rank.stuck", "node1 rank 1")]
    assert not any(map(is_running, result.records("pid", int)))


@pytest.mark.parametrize("victim", [0, 2])
def test_a_dead_supervisor_is_named_and_the_others_go_on(toy, victim):
    with toy() as session:
        result = session.run(step(*("kill-supervisor" if rank == victim else "wait" for rank in range(3))))
        assert session.hosts == tuple(f"node{rank}" for rank in range(3) if rank != victim)
        assert session.run(on_each(session.hosts)).ok
    assert [(f.id, f.hosts) for f in session.roster.lost.values()] == [("run.host-lost", (f"node{victim}",))]
    assert session.faults == []
    wait_until(lambda: not any(map(is_running, result.records("pid", int))), "the tasks to end", 15)


def test_work_that_the_leaders_death_cut_off_is_done_again(toy):
    tasks = [Task("node0", group="0", params={"act": "kill-supervisor"})]
    tasks += [Task(host, group=host, params={"act": "dawdle"}) for host in ("node1", "node2")]
    with toy() as session:
        result = session.run(Step("survey", "toy", tuple(tasks)))
    assert [task.end.ending for task in result.tasks] == ["lost", "done", "done"]
    assert [len(task.records("pid", int)) for task in result.tasks[1:]] == [1, 1]


@pytest.mark.cluster
def test_a_straggler_is_not_waited_for_once_the_others_are_done(toy, monkeypatch):
    monkeypatch.setattr(live_step, "_STRAGGLER_S", 3.5)
    hung = Task("node2", group="node2", params={"act": "hang at the start"})
    with toy() as session:
        result = session.run(Step("survey", "toy", (*on_each(["node0", "node1"]).tasks, hung), stall_s=3))
    assert result.outcome.duration_s < live_step._START_UP_S
    assert [(f.id, f.hosts) for f in blame(result.outcome)] == [("rank.stuck", ("node2",))]


def test_what_a_task_leaves_behind_is_killed(toy):
    with toy(1) as session:
        result = session.run(step("orphan"))
        assert result.ok
        wait_until(lambda: not is_running(result.records("pid", int)[1]), "the orphan to end", 5)


def test_the_deadline_ends_the_run(toy):
    with toy(1, timeout=4) as session:
        assert session.run(step("wait")).outcome.timed_out
        with pytest.raises(RunFault) as fault:
            session.run(step(""))
    assert ids(fault.value.findings) == {"run.deadline"}


def test_users_settings_beat_defaults_and_secrets_stay_out_of_logs(toy):
    settings = {"env": {"NCCL_A": "step"}, "env_defaults": {"NCCL_B": "step", "NCCL_C": "step"}}
    with toy(1, env=("NCCL_A=user", "NCCL_B=user", "MY_PASSWORD=hunter2hunter2")) as session:
        result = session.run(Step("survey", "toy", (Task("node0", **settings),), {"act": "print"}))
    assert result.records("env", dict[str, str]) == [{"NCCL_A": "step", "NCCL_B": "user", "NCCL_C": "step"}]
    assert result.tasks[0].output.endswith("HF_TOKEN=[redacted] [redacted] None\n")


@pytest.mark.parametrize(
    ("kind", "env", "reason"),
    [("os", {}, "no task called 'os'"), ("survey", {"LD_PRELOAD": "x"}, "LD_PRELOAD")],
)
def test_a_step_cannot_choose_what_code_runs(toy, kind, env, reason):
    with toy(1) as session:
        [task] = session.run(Step(kind, "toy", (Task("node0", env=env),))).tasks
    assert task.end.ending == "error"
    assert reason in task.end.detail


def test_a_flood_of_output_keeps_its_start_and_its_end(toy):
    with toy(1) as session:
        [task] = session.run(step("flood")).tasks
    assert task.ok
    assert "\nfirst\n" in task.output
    assert task.output.endswith("last\n")
    assert len(task.output) < 30 * 2**20


@pytest.mark.parametrize("reads_logs", [True, False])
def test_a_large_step_keeps_digests_and_the_whole_log_of_a_task_that_failed(toy, monkeypatch, reads_logs):
    monkeypatch.setattr(live_step, "LARGE_STEP", 1)
    acts = {"node0": "nccl", "node1": "nccl, then an error"}
    tasks = tuple(Task(host, group=host, params={"act": act}) for host, act in acts.items())
    with toy(2) as session:
        good, bad = session.run(Step("survey", "toy", tasks, reads_logs=reads_logs)).tasks
    assert good.ok and good.records("many", list[int]) == [list(range(1000))]
    for task in (good, bad):
        assert task.records("wrong", WrongData) == [WrongData(rank, 1, (rank,)) for rank in range(40)]
        assert task.last_record("wrong", WrongData).rank == 39
    assert os.path.exists(good.log.path) == reads_logs
    assert good.output.count("via NET/IB/0") <= 2 and ("via NET/IB/0" in good.output) == reads_logs
    assert Path(bad.log.path).read_text().count("via NET/IB/0") == 3000 and "bad luck" in bad.output


@pytest.mark.cluster
def test_no_host_is_lost_and_no_task_stalls_behind_a_slow_link(toy, monkeypatch):
    def read_slowly(channel):
        data = read(channel)
        time.sleep(len(data) / 4e5)
        return data

    read = PipeChannel.read
    monkeypatch.setattr(PipeChannel, "read", read_slowly)
    with toy() as session:
        monkeypatch.setattr(roster, "SILENCE_S", 5.0)
        result = session.run(step("noise", "noise", "noise", stall_s=5))
    assert result.ok and not session.roster.lost
    assert result.outcome.duration_s > 7 and all(len(task.output) > 1.6e6 for task in result.tasks)


def test_large_parameters_reach_every_host(toy):
    with toy(2) as session:
        assert session.run(step("", "", params={"data": "x" * 20 * 2**20})).ok


def test_a_rank_that_aborts_on_a_network_error_is_not_called_crashed(toy):
    with toy(2) as session:
        result = session.run(step("wait", "abort"))
    assert ids(blame(result.outcome)) == {"rank.unreachable"}


@contextmanager
def frozen_supervisor(host):
    """Its connection stays open, as that of a host which has lost its power or its network does."""
    own = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int((process / "stat").read_text().rpartition(") ")[2].split()[1])
            if parent == os.getpid() and f"--name\0{host}\0" in (process / "cmdline").read_text():
                own.append(int(process.name))
    [pid] = own
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("victim", ["node0", "node2"], ids=["the leader", "a member"])
@pytest.mark.cluster
def test_a_host_that_falls_silent_is_named_and_no_other(toy, monkeypatch, victim):
    with toy() as session:
        monkeypatch.setattr(roster, "SILENCE_S", 5.0)
        with frozen_supervisor(victim):
            result = session.run(step("wait", "wait", "wait", timeout_s=15))
    [lost] = session.roster.lost.values()
    assert (lost.id, lost.level, lost.subject) == ("run.host-lost", "fail", victim)
    assert "silent for 5 s" in lost.message and session.faults == []
    assert {task.host: task.ending for task in result.outcome.ends}[victim] == "lost"
