"""Tables of hosts as spreadsheets and wikis give them."""

import pytest

from fabricheck.formats.host_files import hosts_in
from fabricheck.model.errors import InputError

TABLE = "hostname,rack,gpus\nn1,r1,8\nn2,r1,8\n"


@pytest.mark.parametrize(
    "text",
    [
        f"sep=,\n{TABLE}",
        f"Node list,,\n,,\n{TABLE}",
        f"Node list\n{TABLE}",
        f"{TABLE}Total,,16\n",
        f"```csv\n{TABLE}```\n",
        "```yaml\nall:\n  hosts:\n    n1:\n    n2:\n```\n",
        "Our cluster\nHostname\nn1\nn2\n",
        "rack\tHost Name\nRow A\tn1\n\tn2\n",
        'place,host\n"Hall 1, row A",n1\n,n2\n',
        "host,rack\nn[1,2],r1\n",
        "| rack | host |\n|---|---|\n| r1 | n1 |\n| r1 | n2 |\n",
        "Fri Dec 25 10:00:00 2026\nNODELIST NODES PARTITION STATE\nn1 1 gpu* idle\nn2 1 gpu* idle\n",
        "$ sinfo\nPARTITION AVAIL TIMELIMIT NODES STATE NODELIST\ngpu* up infinite 2 idle n[1,2]\n",
        "[gpu]\nn1\nn2\n[all:children]\nnodes\n",
    ],
)
def test_only_the_column_of_hosts_is_read(text):
    assert hosts_in(text, "hosts") == ["n1", "n2"]


def test_a_header_alone_names_no_host():
    assert hosts_in("hostname,rack,gpus\n", "hosts") == []


def test_a_table_without_a_column_of_hosts_is_refused():
    with pytest.raises(InputError, match="head their column `host`"):
        hosts_in("box,gpus\nn1,8\nn2,8\n", "hosts")


@pytest.mark.parametrize(
    "text",
    [
        'host,note,gpus\nn1,"fan\nreplaced",8\nn2,,8\n',
        '$ ansible-inventory --list\n{\n  "gpu": {"hosts": ["n1", "n2"]}\n}\n$ ',
        "(base) ops@login:~$ cat hosts\nn1\nn2\n(base) ops@login:~$ ",
        "[root@login etc]# cat hosts.yaml\nall:\n  hosts:\n    n1:\n    n2:\n[root@login etc]#",
        '// exported\n{"gpu": {"hosts": ["n1", "n2"]}}',
    ],
)
def test_notes_and_prompts_are_no_hosts(text):
    assert hosts_in(text, "hosts") == ["n1", "n2"]
