"""The pool loop, between stand-ins for HTCondor and Slurm."""

from datetime import timedelta
from pathlib import Path

import pytest
from django.db.models import ProtectedError
from django.utils import timezone

from sites import samples
from sites.batch import Deferred, Refused, Unknown
from sites.loops.leases import PassContext
from sites.models import Lease, Loop, Message, Sample
from sites.pools import nodes
from sites.pools.models import Pilot
from tests.harness import change
from workflows.actions.sites import holds, in_use
from workflows.loops import pool as pool_loop
from workflows.loops import retention

DRAIN, WITHDRAW = ("--batch", "--signal=TERM"), "--state=PENDING"


class Killed(BaseException):
    pass


def lease_of(pooled):
    return Lease.objects.get(loop=Loop.POOL, login__site=pooled.pool.site, login__user=pooled.swif.user)


def busy_node(pooled, jobs=1):
    pooled.submit(jobs)
    pooled.start(pilot := pooled.pilots()[0], pooled.jobs()[:4])
    pooled.passes()
    return pilot


def test_a_submission_rents_nodes_which_go_back_when_the_work_is_done(pooled, swif):
    change(pooled.small, account="of-{user}", partition="main", sbatch=["--qos=low"])
    pooled.submit(6)
    first, second = pooled.pilots()
    request = first.request
    assert (request.exclusive, request.cores, request.ram_bytes, request.time_secs) == (True, 4, 8 * 10**9, 7200)
    assert (request.account, request.partition, request.flags[-1]) == ("of-owner", "main", "--qos=low")
    first.reason = second.reason = "Priority"
    pooled.passes()
    assert len(pooled.pilots()) == 2
    assert "waiting for a node: 2 requested, Slurm says Priority" in swif("diagnose w").out

    pooled.start(first, pooled.jobs())
    pooled.passes()
    pooled.passes(20)
    assert pooled.scancels == [(second.id, WITHDRAW)]
    pooled.finish(*pooled.jobs())
    pooled.passes(290)
    assert pooled.scancels[1:] == []
    pooled.passes(10)
    pooled.passes()
    assert pooled.scancels[1:] == [(first.id, *DRAIN)]
    pooled.finish(first)
    pooled.passes()
    assert (pooled.directories(), Pilot.objects.filter(followed=False, failure="").count()) == ([], 2)


@pytest.mark.once
def test_a_login_with_nothing_to_do_asks_nobody(pooled, django_assert_max_num_queries):
    for lease, queries in [(lease_of(pooled), 5), (Lease.objects.get(loop=Loop.POOL, login__site=pooled.slurm), 2)]:
        ctx = PassContext(lease)
        assert ctx.login.user
        with django_assert_max_num_queries(queries):
            assert pool_loop.run(ctx) is None
    assert (pooled.looks, pooled.cluster.polls) == (0, 0)


@pytest.mark.once
@pytest.mark.slow
def test_a_stream_of_wake_ups_is_not_a_stream_of_queries(pooled):
    busy_node(pooled)
    looks = pooled.looks
    pooled.passes(1)
    pooled.passes(1)
    assert pooled.looks == looks


@pytest.mark.parametrize("which", ["htcondor", "slurm"])
@pytest.mark.once
@pytest.mark.sampled
def test_a_failed_query_changes_nothing(pooled, swif, which):
    pooled.submit(1)
    (pooled if which == "htcondor" else pooled.cluster).down = True
    change(pooled.pool, paused=True)
    pooled.passes(1000)
    assert (pooled.scancels, Pilot.objects.get().state, Pilot.objects.get().returning) == ([], "pending", "")
    assert "is held" in swif.why("w-0")
    pooled.down = pooled.cluster.down = False
    pooled.passes(10)
    assert (pooled.pilots(), swif.why("w-0")) == ([], "waiting for a node: the pool p is paused")


@pytest.mark.parametrize("reached_slurm", [True, False])
@pytest.mark.parametrize("how", ["killed", "lost reply"])
@pytest.mark.once
@pytest.mark.sampled("killed-True", "lost reply-False")
def test_a_pilot_is_found_again_or_given_up_but_never_doubled(pooled, swif, cluster, how, reached_slurm):
    def submit(request):
        assert Pilot.objects.filter(name=request.name).exists()
        if reached_slurm:
            cluster.accept(request)
        if how == "killed":
            raise Killed
        return Unknown("Socket timed out")

    change(pooled.pool, paused=True)
    pooled.submit(1)
    change(pooled.pool, paused=False)
    cluster.on_submit = submit
    try:
        pooled.passes()
    except Killed:
        assert how == "killed"
    cluster.on_submit, name = cluster.accept, Pilot.objects.get().name
    pooled.passes(30)
    assert (Pilot.objects.get().state, len(pooled.pilots())) == (("pending", 1) if reached_slurm else ("requested", 0))
    pooled.passes(40)
    [pilot] = pooled.pilots()
    assert (pilot.request.name == name) == reached_slurm
    assert pooled.directories() == [Pilot.objects.get().name] == [pilot.request.name]


@pytest.mark.once
@pytest.mark.slow
def test_a_kill_before_scancel_is_made_up_for(pooled, monkeypatch):
    pilot = busy_node(pooled)
    change(pooled.small, cores=2)
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(nodes, "_scancel", lambda *_: (_ for _ in ()).throw(Killed()))
        pooled.passes()
    pooled.passes(15)
    assert pooled.scancels == [(pilot.id, *DRAIN)]


@pytest.mark.once
@pytest.mark.slow
def test_a_submit_limit_holds_the_login_and_blames_no_pilot(pooled, swif, cluster):
    cluster.on_submit = lambda it: Deferred("QOSMaxSubmitJob") if "pilot" in it.name else cluster.accept(it)
    pooled.submit(1)
    assert "is held: QOSMaxSubmitJob" in swif.why("w-0")
    cluster.on_submit = cluster.accept
    pooled.passes(10)
    assert (len(pooled.pilots()), Pilot.objects.get().failure, len(pooled.directories())) == (1, "", 1)


@pytest.mark.once
def test_pilots_that_keep_dying_are_tried_ever_more_rarely_and_one_at_a_time(pooled, swif):
    def all_die():
        for pilot in pooled.pilots():
            pooled.start(pilot, joins=False)
            Path(pilot.request.log).write_text("swif: condor_master is not found on n1\n")
            pilot.state = "FAILED"
        pooled.passes()

    pooled.submit(12)
    for pause, rented in [(5, 3), (15, 1), (45, 1)]:
        all_die()
        assert "Slurm says FAILED: condor_master is not found on n1); the next try is at" in swif.why("w-0")
        pooled.passes(pause - 1)
        assert pooled.pilots() == []
        pooled.passes(3)
        assert len(pooled.pilots()) == rented
    assert Message.objects.get(source="pool").times == 7
    assert "== output ==\nswif: condor_master" in Pilot.objects.earliest("id").last_words
    pooled.start(pooled.pilots()[0], pooled.jobs()[:4])
    pooled.passes()
    assert len(pooled.pilots()) == 3


@pytest.mark.once
@pytest.mark.slow
def test_a_refused_pilot_is_explained_and_a_mended_class_is_tried_at_once(pooled, swif, cluster):
    cluster.on_submit = lambda it: Refused("invalid partition") if it.partition == "typo" else cluster.accept(it)
    change(pooled.small, partition="typo")
    pooled.submit(1)
    pooled.passes(6)
    pooled.passes()
    assert "the last 2 pilots failed (Slurm refused it: invalid partition)" in swif.why("w-0")
    change(pooled.small, partition="main")
    pooled.passes()
    assert len(pooled.pilots()) == 1


@pytest.mark.parametrize(("joins", "failure"), [(False, "did not join"), (True, "none of the waiting jobs")])
@pytest.mark.once
@pytest.mark.sampled
def test_a_node_that_takes_no_jobs_is_given_up_and_cancelled_if_it_stays(pooled, joins, failure):
    pooled.submit(1)
    pooled.start(pilot := pooled.pilots()[0], joins=joins)
    pooled.passes()
    pooled.passes(301)
    assert failure in Pilot.objects.get().failure
    pooled.passes(61)
    assert pooled.scancels == [(pilot.id, *DRAIN), (pilot.id,)]


@pytest.mark.once
@pytest.mark.slow
def test_a_node_that_slurm_is_clearing_up_is_no_supply(pooled):
    pooled.submit(1)
    pooled.start(pilot := pooled.pilots()[0])
    pilot.state, pilot.nodes = "COMPLETING", ""
    pooled.passes()
    assert ([each.state for each in pooled.pilots()], pooled.scancels) == (["COMPLETING", "PENDING"], [])


@pytest.mark.once
def test_a_dead_nodes_slots_are_cleared_and_its_jobs_let_go(pooled):
    pilot = busy_node(pooled, 5)
    pilot.state = "NODE_FAIL"
    pooled.passes()
    assert (pooled.slots, len(pooled.jobs())) == (set(), 5)
    pooled.passes(21)
    assert len(pooled.jobs()) == 1


@pytest.mark.parametrize(
    ("alter", "why"),
    [
        (lambda pooled: change(pooled.pool, paused=True), "the pool is paused"),
        (lambda pooled: change(pooled.small, sbatch=["--qos=high"]), "its settings were changed"),
        (lambda pooled: change(pooled.small, most=0), "over its share"),
        (lambda pooled: pooled.small.delete(), "its class was removed"),
        (lambda pooled: pooled.pool.delete(), "its pool was removed"),
    ],
)
@pytest.mark.once
@pytest.mark.sampled
def test_no_change_of_settings_orphans_a_node_or_kills_a_job(pooled, alter, why):
    running = busy_node(pooled, 5)
    pending = pooled.pilots()[1]
    alter(pooled)
    pooled.passes()
    pooled.passes(600)
    assert sorted(pooled.scancels) == [(running.id, *DRAIN), (pending.id, WITHDRAW)]
    assert {each.returning for each in Pilot.objects.filter(batch_id__in=[running.id, pending.id])} == {why}
    pooled.finish(running, *pooled.jobs()[:4])
    pooled.passes()
    assert not {running.request.name, pending.request.name} & set(pooled.directories())


@pytest.mark.once
@pytest.mark.slow
def test_a_node_that_would_expire_first_makes_way_for_a_new_one(pooled):
    change(pooled.small, most=1)
    old = busy_node(pooled)
    pooled.passes(3600)
    pooled.finish(*pooled.jobs())
    pooled.submit(1, time_secs=3600)
    assert pooled.scancels == [(old.id, *DRAIN)]
    pooled.finish(old)
    pooled.passes()
    assert [each.state for each in pooled.pilots()] == ["PENDING"]


@pytest.mark.once
def test_the_least_nodes_are_kept_for_the_owner_while_the_server_says_so(pooled, stranger, give_login):
    for site in (pooled.pool.site, pooled.slurm):
        give_login(stranger, site)
    change(pooled.small, least=1)
    pooled.passes()
    [pilot] = pooled.pilots()
    pooled.start(pilot)
    pooled.passes()
    pooled.passes(3000)
    assert (pooled.pilots(), pooled.scancels, Pilot.objects.get().login.user.username) == ([pilot], [], "owner")
    assert Path(pilot.request.directory, "keep").exists()
    change(pooled.pool, keep_for=["stranger"])
    pooled.passes(300)
    assert (pooled.scancels, Pilot.objects.latest("id").login.user) == ([(pilot.id, *DRAIN)], stranger.user)


@pytest.mark.slow
def test_a_second_user_gets_a_share_of_the_cap_on_their_own_login(pooled, swif, stranger, give_login):
    change(pooled.small, most=2)
    give_login(stranger, pooled.pool.site)
    pooled.submit(12)
    for number, pilot in enumerate(pooled.pilots()):
        pooled.start(pilot, pooled.jobs()[4 * number :][:4])
        # The older one has less time left, and so is the one to go.
        pooled.passes()
    pooled.submit(8, stranger)
    assert swif.why("w-9") == "waiting for a node: the class small has its limit of 2 nodes"
    assert "stranger has no login at slurm" in stranger.why("w14-0")
    assert pooled.scancels == []

    theirs, pilot = give_login(stranger, pooled.slurm), pooled.pilots()[0]
    pooled.passes()
    pooled.passes()
    assert (len(pooled.pilots()), pooled.scancels) == (2, [(pilot.id, *DRAIN)])
    assert "limit of 2 nodes, of which other users have 2 and you 0" in stranger.why("w14-0")
    pooled.finish(pilot, *pooled.jobs()[:4])
    pooled.passes()
    assert [each.slurm_login.user for each in Pilot.objects.filter(ended_at=None)] == [swif.user, stranger.user]
    assert pooled.pilots()[1].request.directory.startswith(theirs.root)
    with pytest.raises(ProtectedError):
        theirs.delete()
    assert "a pool still rents nodes" in in_use.live_work(theirs)


@pytest.mark.once
def test_nothing_is_rented_under_an_operators_hold(pooled, swif):
    hold = holds.place(swif.user, pooled.slurm, "new disks")
    pooled.submit(1)
    assert (pooled.pilots(), swif.why("w-0")) == ([], f"waiting for a node: the site {hold}")
    holds.release(swif.user, hold)
    swif.settle(1)
    assert len(pooled.pilots()) == 1


@pytest.mark.once
@pytest.mark.slow
def test_a_job_that_fits_no_class_is_held_with_the_reason(pooled):
    pooled.submit(1, cpu_cores=5, ram_bytes=2**30)
    assert (pooled.pilots(), pooled.held) == (
        [],
        [
            "The job fits no node class of the pool p. It needs 5 cores and 1024 MiB of memory for 10 min; "
            "small has 4 cores and 7630 MiB of memory for up to 1 h 48 min"
        ],
    )


def test_node_hours_add_up_in_every_step_and_old_rows_go(pooled):
    pilot = busy_node(pooled)
    pooled.passes(3600)
    pooled.finish(pilot, *pooled.jobs())
    pooled.passes()
    rows = Sample.objects.filter(scope="pool")
    for step in samples.STEPS:
        [total] = samples.totals(rows.filter(step=step), "user_id", ["used", "idle"]).values()
        assert (total["used"], total["idle"]) == (pytest.approx(900, abs=5), pytest.approx(2700, abs=15))
    change(pooled.small, least=1)
    pooled.passes(timedelta(days=33))
    pooled.passes()
    while retention.delete_expired(timezone.now()):
        pass
    old = rows.filter(start__lt=(timezone.now() - timedelta(days=2)).timestamp())
    assert (set(old.values_list("step", flat=True)), Pilot.objects.count()) == ({86400}, 2)


def test_a_pool_s_samples_go_with_their_user_and_with_the_pool(pooled, stranger):
    for scope, user_id in [("pool", stranger.user.id), ("pool", pooled.swif.user.id), ("site", 0)]:
        Sample.objects.create(scope=scope, subject_id=pooled.pool.id, user_id=user_id, step=60, start=0)
    left = Sample.objects.filter(step=60, start=0).values_list("user_id", flat=True)
    stranger.user.delete()
    assert set(left.all()) == {pooled.swif.user.id, 0}
    pooled.pool.delete()
    assert set(left.all()) == {0}
