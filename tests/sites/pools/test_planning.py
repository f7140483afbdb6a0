"""The pool's arithmetic, and how it reads HTCondor."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sites.errors import SiteFault
from sites.pools import fair_share, htcondor
from sites.pools.fair_share import Claim, Holding, Node, decide, fair_shares
from sites.pools.packing import Capacity, Need, NodeType, Size, kind_for, pack

pytestmark = pytest.mark.once

HOUR = 3600
SMALL = NodeType(1, Size(0, 8000, 4, 1000), 2 * HOUR, most=100)
LONG = NodeType(2, Size(0, 8000, 4, 1000), 48 * HOUR, most=100)
LARGE = NodeType(3, Size(0, 64000, 8, 1000), 2 * HOUR, most=100)
GPU = NodeType(4, Size(2, 8000, 4, 1000), 2 * HOUR, most=100)
KINDS = [GPU, LARGE, LONG, SMALL]


def need(cores=1, memory=100, secs=60, gpus=0, disk=0):
    return Need(Size(gpus, memory, cores, disk), secs)


@pytest.mark.parametrize(
    ("waiting", "new"),
    [
        ({need(): 9}, {SMALL: 3}),
        # Totals would say 3 nodes and 4.
        ({need(cores=3): 4}, {SMALL: 4}),
        ({need(memory=5000): 6}, {SMALL: 6}),
        ({need(disk=600): 2}, {SMALL: 2}),
        ({need(): 4, need(cores=3): 4}, {SMALL: 4}),
        ({need(gpus=1): 3, need(): 5}, {GPU: 2}),
        ({need(memory=9000): 1, need(): 8}, {LARGE: 1, SMALL: 1}),
        ({need(secs=SMALL.longest_job): 1}, {SMALL: 1}),
        ({need(secs=SMALL.longest_job + 1): 1}, {LONG: 1}),
        ({need(secs=None): 1}, {SMALL: 1}),
        ({need(): 10**6}, {SMALL: 101}),
    ],
)
def test_jobs_are_packed_onto_the_cheapest_class_that_fits(waiting, new):
    packing = pack(waiting, {}, KINDS)
    assert (packing.new, packing.misfits) == ({kind.id: count for kind, count in new.items()}, {})


@pytest.mark.parametrize("misfit", [need(cores=9), need(gpus=3), need(secs=48 * HOUR), need(cores=8, secs=3 * HOUR)])
def test_a_job_that_fits_no_class_rents_nothing(misfit):
    packing = pack({misfit: 2}, {}, KINDS)
    assert (packing.new, packing.misfits) == ({}, {misfit: 2})


def test_a_class_that_is_turned_off_is_the_last_choice():
    off = NodeType(9, SMALL.size, HOUR, most=0)
    assert (kind_for(need(), [off, LARGE]), kind_for(need(), [off])) == (LARGE, off)


def test_a_node_is_supply_only_for_jobs_that_would_end_before_it():
    nodes = {7: Capacity(Size(0, 8000, 3, 1000), secs_left=600, wall_secs=2 * HOUR)}
    packing = pack({need(secs=600): 1}, nodes, KINDS)
    assert (packing.placed, packing.new) == ({7: 1}, {})
    for secs in (601, None):
        packing = pack({need(secs=secs): 1}, nodes, KINDS)
        assert (packing.placed, packing.new) == ({}, {SMALL.id: 1})


needs = st.builds(need, st.integers(1, 4), st.integers(1, 8000), st.sampled_from([60, HOUR, None]))


@settings(max_examples=50, deadline=None, database=None)
@given(st.dictionaries(needs, st.integers(1, 9), max_size=6))
def test_what_was_asked_for_is_enough_and_all_of_it_is_needed(waiting):
    asked = pack(waiting, {}, [SMALL]).new[SMALL.id]
    again = pack(waiting, {number: SMALL.new_node() for number in range(asked)}, [SMALL])
    assert (again.new, len(again.placed), again.placed.total()) == ({}, asked, sum(waiting.values()))


@pytest.mark.parametrize(
    ("most", "claims", "shares"),
    [
        (10, [Claim(20, 10), Claim(20, 0)], [5, 5]),
        (10, [Claim(20, 10), Claim(2, 0), Claim(0, 0)], [8, 2, 0]),
        (10, [Claim(3, 0), Claim(2, 0)], [3, 2]),
        (3, [Claim(9, 1), Claim(9, 2, age_secs=9 * HOUR)], [1, 2]),
        (1, [Claim(1, 0, age_secs=5), Claim(1, 0, age_secs=50)], [0, 1]),
        (1, [Claim(1, 0, age_secs=9 * HOUR), Claim(1, 1, age_secs=50)], [0, 1]),
        (1, [Claim(1, 0, age_secs=5), Claim(1, 1, age_secs=HOUR + 1)], [1, 0]),
    ],
)
def test_the_cap_is_shared_equally_and_in_turns(most, claims, shares):
    assert list(fair_shares(most, dict(enumerate(claims))).values()) == shares


def node(id, running=0, placed=0, started=True, unneeded=0, **more):
    return Node(id, running, placed, started, more.pop("secs_left", HOUR), unneeded, **more)


def moves(nodes, new=0, least=0, most=3, other=Claim(0, 0), leaving=0):  # noqa: B008
    holding = Holding.of(nodes, new, least)
    claims = {1: Claim(holding.wants, holding.has), 2: other}
    decided = decide(holding, 1, claims, most=most, kept=len(nodes) + other.has, leaving=leaving, idle_secs=300)
    return decided.rent, decided.give_back


def test_nodes_that_are_on_their_way_in_or_out_count_against_the_cap():
    assert moves([node(1, placed=4, started=False)], new=5) == (2, {})
    assert moves([node(1, running=4)], new=5, leaving=1) == (1, {})


def test_a_node_without_work_goes_after_its_time_or_when_its_place_is_needed():
    assert moves([node(1, unneeded=299), node(2, started=False, unneeded=19)]) == (0, {})
    late = [node(1, unneeded=300), node(2, started=False, unneeded=20)]
    assert moves(late) == (0, {1: fair_share.IDLE, 2: fair_share.UNWANTED})
    assert moves([node(1), node(2), node(3, secs_left=60)], new=1) == (0, {3: fair_share.IN_THE_WAY})
    assert moves([node(1), node(2)], other=Claim(1, 0)) == (0, {})
    assert moves([node(1), node(2)], other=Claim(2, 0)) == (0, {2: fair_share.IN_THE_WAY})


def test_over_its_share_a_login_gives_back_what_costs_it_least():
    nodes = [node(1, running=1), node(2, running=4), node(3, placed=4, started=False)]
    assert moves(nodes, most=2, other=Claim(5, 0)) == (0, dict.fromkeys([1, 3], fair_share.OVER_SHARE))


def test_the_least_nodes_stay_and_one_that_expires_is_replaced():
    assert moves([], least=2) == (2, {})
    assert moves([node(1, unneeded=999, secs_left=99), node(2, unneeded=999)], least=1) == (0, {1: fair_share.IDLE})
    assert moves([node(1, expiring=True)], least=1) == (1, {})


def test_htcondors_answers_are_read():
    queue = htcondor.Queue()
    idle, running = "1\t600\t0\t512\t1\t100\tundefined\n", "2\t0\t1\t96\t2\t1\tslot1_2@pilot-a@n1.example.org\n"
    htcondor.read_jobs(idle * 2 + running, queue)
    htcondor.read_slots("pilot-a\t1800000000\t7\npilot-a\t1800000000\t0\n", queue)
    assert queue.waiting == Counter({Need(Size(0, 512, 1, 100), 600): 2})
    assert (queue.running, queue.workers["pilot-a"].started_jobs) == ({"pilot-a": [Size(1, 96, 2, 1)]}, 7)


@pytest.mark.parametrize("read", [htcondor.read_jobs, htcondor.read_slots, lambda text, _: htcondor.read_owner(text)])
def test_an_answer_that_cannot_be_read_is_not_an_empty_queue(read):
    with pytest.raises(SiteFault, match="Failed to fetch ads"):
        read("-- Failed to fetch ads from: <127.0.0.1:9618>\n", htcondor.Queue())
