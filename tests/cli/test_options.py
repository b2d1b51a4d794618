import json
import subprocess
import sys

import pytest

from fabricheck.cli.config import _read as read_config
from fabricheck.cli.main import COMMANDS, load_command
from fabricheck.schedulers import capabilities as can
from fabricheck.schedulers.registry import SCHEDULERS
from fabricheck.schedulers.rounds import AnotherRound, Patrols


@pytest.fixture
def plan(fabricheck, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def dry_run(*arguments, config=None, encoding="utf-8", env=None):
        if config:
            (tmp_path / "fabricheck.toml").write_text(config, encoding)
        result = fabricheck("check", "--dry-run", "--cpu", "--format", "json", *arguments, env=env)
        assert not (tmp_path / "fabricheck-runs").exists()
        return (
            json.loads(result.stdout)["plan"] if result.exit_code == 0 else (result.exit_code, result.stderr)
        )

    return dry_run


def test_a_flag_beats_the_environment_which_beats_the_file(plan):
    assert plan(config="timeout = 10")["deadline_s"] == 10
    assert plan(config="```toml\ntimeout = 15\n```\n")["deadline_s"] == 15
    assert plan(config='timeout = 10\n[check]\ntimeout = "1m"\n[bench]\ntimeout = 5')["deadline_s"] == 60
    assert plan(env={"FABRICHECK_TIMEOUT": "20"})["deadline_s"] == 20
    assert plan("--timeout", "30", env={"FABRICHECK_TIMEOUT": "20"})["deadline_s"] == 30


def test_a_file_saved_under_a_prompt_keeps_its_long_strings(plan, tmp_path):
    config = 'me@login:~$ cat fabricheck.toml\ntimeout = 15\nimage = """\n```\n$ ls\n$ """\nme@login:~$ '
    (tmp_path / "saved.toml").write_text(config)
    assert read_config(tmp_path / "saved.toml") == {"timeout": 15, "image": "```\n$ ls\n$ "}
    assert "line 3" in plan(config="$ cat fabricheck.toml\ntimeout = 15\nnodes =\n")[1]


@pytest.mark.parametrize("suites", ['"moe,node"', '["node", "moe"]'])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_takes_lists_tables_and_either_spelling(plan, suites, encoding):
    config = f"suite = {suites}\r\nranks_per_node = 4\r\nrequire-rdma = true\r\n[env]\r\nNCCL_X = 1\r\n"
    facts = plan(config=config, encoding=encoding)["facts"]
    assert (facts["suites"], facts["ranks"]) == ("node, moe", "4")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("min_busbv = 1", "unknown key 'min_busbv'. Did you mean 'min-busbw'?"),
        ("[check]\npartiton = 'a'", "in [check]. Did you mean 'partition'?"),
        ("[chek]\ncpu = true", "Did you mean 'check'?"),
        ("timeout = 'soon'", "fabricheck.toml: timeout: 'soon' is not a duration"),
        ("cpu = [true, false]", "cpu takes one value"),
        ("cpu = ", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(plan, config, message):
    status, errors = plan(config=config)
    assert status == 2
    assert message in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dp-size", "3"], "--dp-size 3"),
        (["--max-bytes", "100T"], "memory"),
        (["--nodes", "2"], "needs a cluster"),
        (["--partition", "gpu"], "--partition needs --on slurm"),
        (["--nodes", "0"], "at least 1"),
        (["--gpus", "2"], "--cpu cannot go with"),
        (["--env", "novalue"], "NAME=VALUE"),
        (["--min-busbw", "nan"], "finite"),
        (["--fail-below", "90"], "above --warn-below"),
        (["--suite", "nodes"], "'nodes' is not one of"),
        (["--python", "/no/such/python"], "/no/such/python"),
        (["--engine", "pplx", "--suite", "node"], "stands in for the moe"),
    ],
)
def test_impossible_options_are_refused_before_anything_starts(plan, arguments, message):
    status, errors = plan(*arguments)
    assert status == 2
    assert message in errors


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_loads_nothing_heavy(name):
    command = [sys.executable, "-X", "importtime", "-m", "fabricheck", name, "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"fabricheck {name}" in shown.stdout.split("Example")[1]
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert not imported & {"rich", "torch", "jinja2", "yaml", "httpx2", "asyncio"}
    assert name != "patrol" or "fabricheck.watcher.model" not in imported


@pytest.mark.parametrize("name", COMMANDS)
def test_the_short_help_fits_a_screen_and_the_long_one_is_complete(fabricheck, name):
    short, long = (fabricheck(name, flag).stdout for flag in ("-h", "--help"))
    assert f"fabricheck {name}" in short.split("Example")[1]
    assert len(short.splitlines()) <= 50
    flags = [flag for param in load_command(name).params for flag in param.opts if flag.startswith("-")]
    assert [flag for flag in flags if flag not in long] == []


def test_help_shows_defaults_as_they_are_typed(fabricheck):
    shown = " ".join(fabricheck("check", "--help").stdout.split())
    assert "no progress for this long. [default: 2m]" in shown
    assert "Warn under this percentage of the line rate. [default: 80]" in shown


@pytest.mark.parametrize("name", COMMANDS)
def test_no_flag_is_declared_twice(name):
    flags = [flag for parameter in load_command(name).params for flag in parameter.opts]
    assert len(flags) == len(set(flags))


def test_a_shared_key_does_not_stop_a_command_for_which_it_means_something_else(fabricheck, tmp_path):
    (tmp_path / "site.toml").write_text('topology = "fabric.txt"')
    service = "{apiVersion: v1, kind: Service, metadata: {name: a}}\n"
    assert fabricheck("inject", "-", "--config", tmp_path / "site.toml", stdin=service).stdout == service


def test_the_shell_completes_options():
    words = {
        "_FABRICHECK_COMPLETE": "bash_complete",
        "COMP_WORDS": "fabricheck check --require-r",
        "COMP_CWORD": "2",
    }
    shown = subprocess.run([sys.executable, "-m", "fabricheck"], env=words, capture_output=True, text=True)
    assert shown.stdout == "plain,--require-rdma\n"


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("check", "--cordon", "--drain"),
        ("patrol", "--cordon", "--drain"),
        ("check", "--uncordon", "--put-back"),
        ("locate", "--resume", "--undo"),
        ("locate", "--put-back", "fabricheck check --put-back"),
        ("bench", "--drain", "fabricheck check --drain"),
    ],
)
def test_a_schedulers_word_points_to_our_flag(fabricheck, name, typed, meant):
    result = fabricheck(name, typed)
    assert (result.exit_code, meant in result.stderr, "--config" in result.stderr) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "ability"),
    [
        ("patrol", Patrols),
        ("explain", can.InspectsJobs),
        ("report", can.KeepsRuns),
        ("place", can.OffersNodes),
        ("clean", can.Cleans),
        ("topology", object),
    ],
)
def test_on_shows_only_what_works_and_still_takes_the_rest(fabricheck, name, ability):
    able = [on for on, scheduler in SCHEDULERS.items() if isinstance(scheduler, ability)]
    shown = " ".join(fabricheck(name, "--help").stdout.split())
    assert f"--on [{'|'.join(able)}]" in shown and "[default: local]" not in shown
    [option] = (param for param in load_command(name).params if "--on" in param.opts)
    assert [option.type(on) for on in SCHEDULERS] == list(SCHEDULERS)
    assert fabricheck(name, "--on=pbs").exit_code == 2


def test_patrol_has_one_default_deadline_and_no_option_of_the_benchmarks(fabricheck, monkeypatch):
    shown = " ".join(fabricheck("patrol", "--help").stdout.split())
    assert "round. [default: 5m]" in shown and "30m" not in shown and "--min-busbw" not in shown
    turns = []

    def another_round(self, options, turn):
        turns.append(options.target.timeout)
        raise AnotherRound("it is taken")

    monkeypatch.setattr(type(SCHEDULERS["kubernetes"]), "round", another_round)
    for flags in ((), ("--timeout=30m",)):
        fabricheck("patrol", "--on=kubernetes", *flags)
    assert turns == [300, 1800]
