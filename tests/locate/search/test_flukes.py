from dataclasses import replace
from random import Random

import pytest

from fabricheck.locate.rules import judge_located
from fabricheck.locate.search.inventory import chart
from fabricheck.locate.search.locator import Locator
from fabricheck.locate.search.network import Endpoint
from fabricheck.model.criteria import Criteria
from fabricheck.model.findings import verdict_of


def over_busy_processors(seed):
    """Three healthy hosts, of whose readings one in four is slow by chance."""
    random = Random(seed)
    locator = Locator(chart([Endpoint(host) for host in "abc"], None, None), least_slowdown=0.67, quick=True)
    locator.run(
        lambda _, pairs: [
            random.lognormvariate(0, 0.5) * (0.2 if random.random() < 0.25 else 1) for _ in pairs
        ]
    )
    return replace(locator.evidence(), probe="tcp")


def test_a_fluke_seldom_keeps_a_host_off_the_safe_list_and_never_in_silence():
    short = [found for found in map(over_busy_processors, range(150)) if len(found.safe_hosts) < 3]
    assert len(short) <= 8
    assert all(verdict_of(judge_located(found, Criteria())) != "pass" for found in short)


@pytest.mark.parametrize(("gbit_s", "least_slowdown", "so_so"), [(0, 0.67, 0.55), (400, 0.12, 0.93)])
def test_a_bad_partner_and_a_so_so_reading_keep_no_host_off_the_safe_list(gbit_s, least_slowdown, so_so):
    """Of seven hosts, the last three begin in a ring, so g first receives from the bad f and sends to e."""
    ends = [Endpoint(host, "mlx5_0" if gbit_s else "", gbit_s) for host in "abcdefg"]
    locator = Locator(chart(ends, None, None), least_slowdown=least_slowdown, quick=True)

    def share(number, source, target):
        if "f" in (source.host, target.host):
            return 0.01
        return so_so if (number, source.host) == (1, "g") else 1

    locator.run(lambda number, pairs: [48 * share(number, *pair) for pair in pairs])
    assert locator.evidence().safe_hosts == tuple("abcdeg")
