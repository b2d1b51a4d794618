"""Tables, host files and size bombs, through the commands that read them."""

import json
from pathlib import Path

import pytest

from fabricheck.fabric.readers.guid_map import read_guid_map
from fabricheck.fabric.sources import topology_from_text
from fabricheck.formats.host_files import hosts_in
from fabricheck.formats.yaml_reader import read_yaml_stream
from fabricheck.locate.pairwise import read_pairwise
from fabricheck.model.errors import InputError

TABLES = Path(__file__).parent / "tables"


@pytest.mark.parametrize(
    ("name", "column"), [("peak", "BW average[Gb/sec]"), ("linkspeed", "bandwidth"), ("passcol", "gb_s")]
)
def test_the_measured_column_names_the_slow_host(fabricheck, name, column):
    result = fabricheck("locate", "--results", TABLES / f"{name}.csv", "--format", "json")
    assert [(one["name"], one["symptom"]) for one in json.loads(result.stdout)["culprits"]] == [
        ("gpu03", "slow")
    ]
    assert f"the speed from '{column}'" in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,expected_gb_s,gb_s\na,b,50,10",
        "src,dst,Max BW,Min BW,Mean BW\na,b,50,1,10",
        "src,dst,lineRateGbps,measuredGbps\na,b,400,80",
        "src,dst,algbw,busbw,busbw_stddev,bw %\na,b,50,10,1,20",
        "src,dst,peak_busbw\na,b,10",
        "src,dst,bandwidth,unit\na,b,80,Gb/s",
        "src,dst,gb_s,status\na,b,10,errors=0\na,c,,skipped",
    ],
)
def test_headers_that_leave_one_measurement(text):
    assert [one.gb_s for one in read_pairwise(text, "x").readings] == [10]


@pytest.mark.parametrize(
    "header", ["speed,bandwidth", "tx_gb_s,rx_gb_s", "peak_bw,value", "link_speed,value"]
)
def test_an_ambiguous_speed_is_refused_until_it_is_chosen(header):
    text = f"src,dst,{header}\na,b,50,10\n"
    with pytest.raises(InputError, match="--column speed=HEADER"):
        read_pairwise(text, "x")
    assert read_pairwise(text, "x", [f"speed={header.partition(',')[2]}"]).readings[0].gb_s == 10


def test_chosen_ends_and_adapters_before_hosts():
    [one], _ = read_pairwise("left,right,v\na,b,3\n", "x", ["src=right", "dst=1", "speed=V"])
    assert (one.src, one.dst, one.gb_s) == ("b", "a", 3)
    [one], _ = read_pairwise("src_nic,src_host,dst_nic,dst_host,gb_s\nm0,a,m1,b,3\n", "x")
    assert (one.src, one.dst) == ("a/m0", "b/m1")


@pytest.mark.parametrize("text", [",C,A,B\na,2,,1\nb,3,,\nc,,,\n", "a,b,c\nc,,,\na,,1,2\nb,,,3\n"])
def test_a_matrix_in_another_order_or_case(text):
    found = {(one.src, one.dst): one.gb_s for one in read_pairwise(text, "x").readings}
    assert found == {("a", "b"): 1, ("a", "c"): 2, ("b", "c"): 3}


@pytest.mark.parametrize(
    "text",
    [
        "index,host,guid\n0,n1,0xa1\n1,n1,0xa2\n",
        "Rack 7\nrack;Port GUID;Node GUID;Switch GUID;Host Name\nr1;0xa1;0xb1;0xc1;n1\nr1;0xa2;0xb2;0xc1;\n",
        "device  hostname  guid\nmlx5_0  n1  0xa1\nmlx5_1  n1  0xa2\n",
        "| rack | node | ib0 | ib1 |\n|---|---|---|---|\n| r1 | n1 | 0xa1 | 0xa2 |\n",
    ],
)
def test_a_guid_map_goes_by_its_header(text):
    said = []
    assert read_guid_map(text, "map", tell=said.append) == {0xA1: "n1", 0xA2: "n1"}
    assert "hosts from" in said[0]


@pytest.mark.parametrize(
    "text",
    [
        "host,guid\nn1,0xa1\nn2,garbage\n",
        "host,guid\nn1,0xa1\nn2,1.55E+15\n",
        "# ours\nn1: 0xa1\nn2: 0xa2 0xZZ\n",
        "host,guid\n\nn2,0xg2\nn1,0xa1\n",
        "Our GUIDs\nhost,guid\nn2,to do\nn1,0xa1\n",
        "Our GUIDs\n\nn2: ibstat: command not found\nn1: 0xa1\n",
    ],
)
def test_a_row_whose_guid_cannot_be_read_is_reported(text):
    said = []
    assert read_guid_map(text, "map", tell=said.append)[0xA1] == "n1"
    assert "cannot be read in line 3 ('n2" in said[-1]


def test_titles_and_prompts_are_no_damaged_rows():
    said = []
    text = "$ cat guids.csv\nGUIDs of cluster A\nnode,port\nnode1,0xa1\nnode2,0xa2\nme@login:~$ "
    assert read_guid_map(text, "map", tell=said.append) == {0xA1: "node1", 0xA2: "node2"}
    assert said == ["map: hosts from 'node'; GUIDs from 'port'."]


def test_peaks_alone_do_not_pass(fabricheck, tmp_path):
    (path := tmp_path / "pairs.csv").write_text("src,dst,peak_busbw\na,b,10\nb,c,10\nc,a,10\n")
    report = json.loads(fabricheck("locate", "--results", path, "--format", "json").stdout)
    assert [one["id"] for one in report["findings"] if one["level"] == "warn"] == ["locate.peaks-only"]


@pytest.mark.parametrize("text", ["rack,box,guid\nr1,n1,0xa1\n", "0,n1,0xa1\n"])
def test_an_unclear_host_column_is_refused_until_it_is_chosen(text):
    with pytest.raises(InputError, match="--guid-column host="):
        read_guid_map(text, "map")
    assert read_guid_map(text, "map", ["host=2"]) == {0xA1: "n1"}


def test_a_column_of_devices_is_not_taken_for_the_hosts():
    with pytest.raises(InputError, match="--guid-column host="):
        read_guid_map("device,port_guid\nmlx5_0,0xa1\n", "map")


def test_a_numbered_guid_map_of_a_real_fabric(fabricheck, corpus, tmp_path):
    lines = (corpus / "sharp-topology/azure-nodes_guids.txt").read_text().splitlines()
    rows = [f"{number},{line.replace(': ', ',')}" for number, line in enumerate(lines)]
    (tmp_path / "map.csv").write_text("\n".join(["index,host,guid", *rows]))
    result = fabricheck(
        "topology", corpus / "sharp-topology/azure-topology.txt", "--guids", tmp_path / "map.csv"
    )
    assert "16 hosts in 5 torsets" in result.stdout and "hosts from 'host'" in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "n01:8\nn02:8 binding=user:0,1 # second\n",
        "n01 slots = 8 max_slots=16\nn02\tslots= 8\n",
        "rank 0=n01 slot=1:0-2\nrank 1=n02 slot=0\n",
        "n01 8 all.q@n01 UNDEFINED\nn02 8\n",
        "; site\n[gpu]\nn[01:02] ansible_user=me note='a b'\n[all:vars]\nx=1\n[all:children]\ngpu\n",
        "all:\n  vars: {hosts: no}\n  children:\n    gpu:\n      hosts:\n"
        "        n01:\n        n02: {a: b}\n    none:\n      hosts:\n",
        '{"_meta": {"hostvars": {}}, "all": {"children": ["gpu"]}, "gpu": {"hosts": ["n01", "n02"]}}',
        "rack;Hostname\nr1;n01\nr1;n02\n",
        "NAME STATUS\nn01 Ready\nn02 Ready\n",
        "node/n01, n02\n",
    ],
)
def test_host_files(text):
    assert hosts_in(text, "hosts") == ["n01", "n02"]


def test_logins_and_addresses_stay_and_other_text_is_refused():
    assert hosts_in("me@n1:4\nfd00::12\n10.0.0.1:8\n", "hosts") == ["me@n1", "fd00::12", "10.0.0.1"]
    with pytest.raises(InputError, match="'error:' is not a host"):
        hosts_in("error: no such partition\n", "hosts")


@pytest.mark.parametrize("name", ["mpich.hosts", "slots.hosts"])
def test_place_reads_mpi_host_files(fabricheck, name):
    tree = "SwitchName=s0 Nodes=n[00001-00008]\n"
    result = fabricheck("place", "-", "--nodes", 2, "--free", f"@{TABLES / name}", "--strict", stdin=tree)
    assert (result.exit_code, result.stdout) == (0, "n[00004-00005]\n")


@pytest.mark.parametrize(
    "shape",
    [
        "tree:\n    switches:\n    - switch: a\n      nodes:\n    - switch: b\n      nodes: [n1, n2]",
        "block:\n    blocks:\n    - block: a\n      nodes:\n    - block: b\n      nodes: n[1-2]",
    ],
)
def test_empty_nodes_are_no_host(shape):
    assert list(topology_from_text(f"- topology: t\n  {shape}\n").paths) == ["n1", "n2"]


def test_a_host_under_two_switches(fabricheck):
    tree = (
        "SwitchName=s0 Nodes=gpu[01-04]\nSwitchName=s1 Nodes=gpu[05-08]\nSwitchName=s2 Nodes=gpu[06,09-11]\n"
    )
    result = fabricheck("topology", "-", "--format", "json", stdin=tree + "SwitchName=top Switches=s[0-2]\n")
    document = json.loads(result.stdout)
    [found] = [one for one in document["findings"] if one["id"] == "topology.listed-twice"]
    assert found["subject"] == "gpu06" and "under s1 and s2; it was taken to be under s1" in found["message"]
    assert "gpu06" in document["torsets"]["torset-01"]
    rails = "SwitchName=r0 Nodes=gpu[1-4]\nSwitchName=r1 Nodes=gpu[1-4]\n"
    assert "listed-twice" not in fabricheck("topology", "-", stdin=rails).stdout


@pytest.mark.parametrize("command", [["topology"], ["lint"], ["inject"], ["place", "--nodes", 1]])
def test_nested_aliases_are_refused(fabricheck, command):
    result = fabricheck(*command, TABLES / "aliases.yaml")
    assert result.exit_code != 0 and "with aliases expanded" in result.output


def test_aliases_count_across_documents():
    levels = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 5))
    with pytest.raises(InputError, match="with aliases expanded"):
        read_yaml_stream(f"a0: &a0 x\n{levels}" + "---\n*a4\n" * 1000, "x")


@pytest.mark.parametrize(
    "text", ["a." * 20_000 + "a = 1", "[" + '"a" . ' * 9_000 + "a]"], ids=["key", "table"]
)
def test_a_long_dotted_key_is_refused(fabricheck, tmp_path, text):
    (tmp_path / "f.toml").write_text(f"# it's {'.' * 40}\n{text}\n")
    assert "dotted key" in fabricheck("topology", "-", "--config", tmp_path / "f.toml").stderr
    (tmp_path / "f.toml").write_text(f"# {'.' * 40}\nhosts = '{'a.' * 40}'\n")
    assert "is empty" in fabricheck("topology", "-", "--config", tmp_path / "f.toml", stdin="").stderr


@pytest.mark.parametrize("adapters", ["m[1-999999]", "m[1-8]"])
def test_a_product_of_host_lists_is_refused(fabricheck, adapters):
    result = fabricheck("locate", "--probe-command", "true", "--nodes", "n[1-999999]", "--adapters", adapters)
    assert result.exit_code == 2 and "the limit is" in result.stderr
