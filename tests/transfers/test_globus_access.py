"""The Globus mover when tokens, consents or the service itself fail."""

import pytest

from sites.errors import SiteFault
from sites.models import Login, Site
from swifsite.accounts.models import User
from tests.globus_lab import Lab, delivered, errors
from tests.standins.globus_auth import data_access
from transfers.models import GlobusAccount
from transfers.movers.globus import oauth
from transfers.movers.globus.access import Access
from transfers.movers.globus.mover import GlobusMover

pytestmark = pytest.mark.once

CURE = "swif2 globus-login"


@pytest.fixture
def lab(globus, owner, tmp_path):
    return Lab(globus, owner, tmp_path)


def test_an_access_token_is_refreshed_once_and_kept(lab, globus, clock):
    globus.expire_access_tokens()
    assert lab.mover.reserve() != lab.mover.reserve()
    assert globus.auth.refreshes == 1
    clock.shift(49 * 3600)
    assert lab.mover.reserve() != lab.mover.reserve()
    assert globus.auth.refreshes == 2


@pytest.mark.parametrize("expire", ["expire_access_tokens", "expire_refresh_tokens"])
def test_a_pass_with_old_tokens_does_not_spoil_a_new_link(lab, globus, expire):
    slow = Access(lab.user)
    getattr(globus, expire)()
    linked = globus.link(lab.user).sealed_tokens
    try:
        with slow.client() as client:
            client.get_submission_id()
    except SiteFault:
        assert expire == "expire_refresh_tokens"
    assert (GlobusAccount.objects.get().sealed_tokens, lab.trouble) == (linked, "")


@pytest.mark.parametrize("loss", ["expired", "unlinked"])
def test_a_lost_link_holds_the_work_until_the_user_signs_in(lab, globus, loss):
    task = lab.start(moves := lab.inputs(2))
    globus.expire_refresh_tokens() if loss == "expired" else oauth.unlink(lab.user)
    for attempt in (lambda: lab.follow(task, moves), lab.mover.reserve):
        with pytest.raises(SiteFault, match=CURE):
            attempt()
    assert CURE in lab.trouble
    globus.link(lab.user)
    assert delivered(lab.finish(task, moves), *moves)
    assert (lab.trouble, len(globus.tasks)) == ("", 1)


def test_consent_is_asked_for_at_the_next_sign_in(lab, globus):
    for collection in globus.transfer.collections.values():
        collection.needs_consent = True
    task = lab.reserve(moves := lab.inputs(2))
    with pytest.raises(SiteFault, match=f"consent.*{CURE}"):
        lab.mover.start(task, moves)
    progress = lab.follow(task, moves)
    assert (progress.running, progress.results, progress.fault) == (True, {}, lab.trouble)
    assert all(data_access(each) in str(GlobusAccount.objects.get().scopes) for each in (lab.near, lab.far))
    globus.link(lab.user)
    assert delivered(lab.finish(task, moves), *moves)


@pytest.mark.parametrize("for_good", [False, True])
def test_an_inactive_task_waits_for_a_sign_in_and_is_made_again_if_that_does_not_revive_it(lab, globus, for_good):
    globus.pause(after=1)
    task = lab.start(moves := lab.inputs(2))
    globus.wait_for(lambda: globus.tasks[0].moved)
    globus.deactivate_tasks(for_good)
    progress = lab.until(task, moves, lambda it: it.fault)
    assert (progress.running, progress.results, progress.fault) == (True, {}, lab.trouble)
    assert CURE in progress.fault
    globus.link(lab.user)
    globus.resume()
    globus.wait_for(lambda: for_good or not globus.tasks[0].open)
    results = lab.finish(task, moves)
    assert (list(results), errors(results), lab.trouble) == ([1] if for_good else [1, 2], {}, "")


OLCF = {"single_domain": ["clients.auth.globus.org", "sso.ccs.ornl.gov"]}


@pytest.mark.parametrize(
    ("demand", "names_parameters", "reason"),
    [
        (OLCF, True, "with an identity from sso.ccs.ornl.gov"),
        (OLCF, False, "with an identity from sso.ccs.ornl.gov"),
        ({"identities": ["1-a", "2-b"], "mfa": True}, False, "as the identity 1-a and 2-b, with a second factor"),
        ({"policies": ["3-c"]}, True, "under the policy 3-c"),
        ({"mfa": True}, True, "with a second factor"),
    ],
)
def test_the_session_that_a_collection_demands_is_asked_for_at_the_next_sign_in(
    lab, globus, demand, names_parameters, reason
):
    globus.demand_session(lab.far, **demand)
    globus.transfer.names_parameters = names_parameters
    task = lab.reserve(moves := lab.inputs(1))
    with pytest.raises(SiteFault, match=f"sign-in {reason} to move files between lab and centre.*{CURE}"):
        lab.mover.start(task, moves)
    progress = lab.follow(task, moves)
    assert (progress.running, progress.results, progress.fault) == (True, {}, lab.trouble)
    globus.link(lab.user)
    assert delivered(lab.finish(task, moves), *moves)
    assert (lab.trouble, "session_required" in oauth.begin(lab.user)) == ("", False)


def test_two_collections_get_their_sessions_in_turn(lab, globus):
    globus.demand_session(lab.near, single_domain=["lab.example.org"])
    globus.demand_session(lab.far, **OLCF)
    task = lab.reserve(moves := lab.inputs(1))
    for domain in ("lab.example.org", "sso.ccs.ornl.gov"):
        assert domain in lab.follow(task, moves).fault
        globus.link(lab.user)
    assert delivered(lab.finish(task, moves), *moves)


@pytest.mark.parametrize("status", ["ACTIVE", "INACTIVE", "FAILED", "hidden"])
def test_a_session_that_lapses_during_a_task_fails_no_file(lab, globus, status):
    globus.demand_session(lab.far, high_assurance=status == "hidden", **OLCF)
    globus.transfer.status_when_denied = status.replace("hidden", "ACTIVE")
    lab.follow(lab.reserve(moves := lab.inputs(1)), moves)
    globus.link(lab.user)
    globus.pause()
    task = lab.start(moves)
    lab.follow(task, moves)
    globus.age_sessions()
    progress = lab.until(task, moves, lambda it: it.fault or not it.running)
    assert (progress.running, progress.results, progress.fault) == (status != "FAILED", {}, lab.trouble)
    assert "sso.ccs.ornl.gov" in progress.fault
    globus.link(lab.user)
    globus.resume()
    # A move that has no result goes into a new task.
    assert delivered(lab.finish(task, moves) or lab.move(moves), *moves)


def test_a_demand_that_the_collection_drops_is_withdrawn(lab, globus):
    globus.demand_session(lab.far, **OLCF)
    task = lab.reserve(moves := lab.inputs(1))
    task.note = lab.follow(task, moves).note
    assert "session_required" in oauth.begin(lab.user)
    globus.demand_session(lab.far)
    assert delivered(lab.finish(task, moves), *moves)
    assert (lab.trouble, "session_required" in oauth.begin(lab.user)) == ("", False)


@pytest.mark.parametrize("path", ["/task/", "successful_transfers", "skipped_errors", "oauth2/token"])
def test_an_outage_is_a_fault_after_few_tries_and_loses_nothing(lab, globus, path):
    globus.fail_file("/data/run1", at_source=True)
    task = lab.start(moves := lab.inputs(2))
    globus.wait_for()
    globus.expire_access_tokens()
    globus.fail_requests(path)
    globus.requests.clear()
    with pytest.raises(SiteFault, match="Globus answered 503"):
        lab.until(task, moves, lambda it: not it.running)
    assert (sum(path in each for each in globus.requests), lab.trouble) == (2, "")
    globus.mend()
    results = lab.finish(task, moves)
    assert delivered(results, moves[0])
    assert list(errors(results)) == [2]


@pytest.mark.parametrize(("site", "collection"), [("lab", ""), ("centre", ""), ("centre", "unknown")])
def test_a_missing_collection_names_the_setting(lab, site, collection):
    lab.configure(site, globus_collection=collection)
    task = lab.reserve(moves := lab.inputs(1))
    with pytest.raises(SiteFault, match="globus_collection"):
        lab.mover.start(task, moves)
    assert "globus_collection" in lab.follow(task, moves).fault


def test_one_users_work_never_uses_anothers_tokens(lab, globus):
    other = User.objects.create_user("other")
    logins = [Login.objects.create(user=other, site=site, method="sudo") for site in Site.objects.all()]
    before = len(globus.requests)
    with pytest.raises(SiteFault, match="no Globus account is linked"):
        GlobusMover(*logins).reserve()
    assert len(globus.requests) == before
    globus.link(other, "other@example.org")
    lab.start(lab.inputs(1))
    assert [task.identity for task in globus.tasks] == ["alice@example.org"]
    assert lab.trouble == ""
