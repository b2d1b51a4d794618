import pytest

from fabricheck.locate.pairwise import read_pairwise
from fabricheck.model.errors import InputError


def rows(text):
    return [(one.src, one.dst, one.gb_s) for one in read_pairwise(text, "pairs.csv").readings]


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,gb_s\na1,a2,12.5\na1,a3,\n",
        "Pair test, Monday\n\nSource;Destination;Bandwidth (GB/s)\na1;a2;12,5\n;;\na1;a3;FAILED\n",
        "node_a\tnode_b\tBW average[Gb/sec]\na1\ta2\t100\na1\ta1\t900\na1\ta3\t0\n",
        'nodes,peak_busbw_GBs,avg_bus_bw_GBs\na[1-2],20,12.5\n"a[1,3]",,\n',
        'client,server,MB/s,status\na1,a2,"12,500",ok\nclient,server,MB/s,status\na1,a3,1,timeout\n',
        "Src,Dst,Gb S\n,,GB/s\na1,a2,12.5\na1,a3,\n",
        "Nodes,Avg Bus Bw Gbs\na[1-2],12.5\na1 a3,\nAverage,12.5\n",
        "src,dst,gb_s\na1,a2,12.5\na1,a3,\nTotal:,,12.5\n",
        "src,dst,speed\na1,a2,100 Gb/s\na1,a3,-\n",
        "| hosts | busbw |\n|---|---|\n| a1 a2 | 12.5 |\n| a1 a3 | n/a |\n",
    ],
)
def test_the_same_results_as_people_write_them(text):
    assert rows(text) == [("a1", "a2", 12.5), ("a1", "a3", None)]


def test_adapters_and_settings():
    [one], _ = read_pairwise(
        "file,test,G,src,src_dev,dst,dst_dev,gb_s\nx.log,write,4,a,mlx5_0,b,mlx5_1,3\n", "x"
    )
    assert (one.src, one.dst, one.test) == ("a/mlx5_0", "b/mlx5_1", "test=write G=4")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is empty"),
        ("a,b,c\n1,2,3\n", "needs a header"),
        ("src,dst,gb_s\n", "no results"),
        ("src,dst,gb_s\na,b,fast\n", "line 2: 'fast' is not a speed"),
        ("src,dst,gb_s\na,b,-3\n", "not a speed"),
        ("src,dst,gb_s\na,b,1\na\n", "line 3: has only 1"),
        ("nodes,gb_s\na[1-3],1\n", "is not one pair"),
    ],
)
def test_what_cannot_be_read_is_named(text, complaint):
    with pytest.raises(InputError, match=complaint):
        rows(text)


@pytest.mark.parametrize(
    "text",
    [
        ",a,b,c\na,,12.5,\nb,,,10\nc,,,\n",
        "Monday\n\nGb/s;a;b;c;Mean\na;-;100;failed;100\nb;0;-;80,0;80\nc;0;0;-;\nMean;;100;80;\n",
    ],
)
def test_half_a_matrix(text):
    assert rows(text) == [("a", "b", 12.5), ("a", "c", None), ("b", "c", 10)]


def test_a_whole_matrix_keeps_both_directions():
    found = rows("src,a,b,c\na,900,1,2\nb,3,900,4\nc,,6,900\n")
    assert found == [
        ("a", "b", 1),
        ("a", "c", 2),
        ("b", "a", 3),
        ("b", "c", 4),
        ("c", "a", None),
        ("c", "b", 6),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "host,a,b,c,Remarks\na,,1,2,checked\nb,3,,4,\nc,5,6,,\n",
        "c,b,a,host\n2,1,,a\n4,,3,b\n,6,5,c\n",
        "ops@login:~$ cat pairs.csv\nhost,a,b,c\na,,1,2\nb,3,,4\nc,5,6,\nops@login:~$ ",
    ],
)
def test_a_matrix_as_people_keep_it(text):
    assert sorted(rows(text)) == rows("host,a,b,c\na,,1,2\nb,3,,4\nc,5,6,\n")


def test_a_slip_in_the_first_row_of_a_matrix_is_named():
    with pytest.raises(InputError, match="line 2: 'about 1' is not a speed"):
        rows("host,a,b,c\na,,about 1,2\nb,3,,4\nc,5,6,\n")


def test_a_matrix_that_is_cut_short_invents_no_failures():
    found = rows("GB/s,node1,node2,node3\nnode1,,1,2\nnode2,3")
    assert found == [("node1", "node2", 1), ("node1", "node3", 2), ("node2", "node1", 3)]
