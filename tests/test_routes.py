"""Every route, with every method, as every kind of person. A new route fails here until it is in the table."""

import json
import re
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from django.contrib.auth.models import Group
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver, reverse

from sites.models import Lease, Login, Site, Storage
from sites.pools.models import Pool, Renter
from swifsite.accounts.models import SignInLink
from tests import tasks, wdls
from tests.pages import browser, hidden_fields
from transfers.catalog.models import Dataset
from transfers.models import GlobusAccount, MoverTask, Spooled, StagedCopy
from workflows.actions.sites import holds
from workflows.models import Notice, Rule, Webhook, Workflow
from workflows.pipelines.models import Instance

pytestmark = pytest.mark.once

REPORTS = ["diagnosis", "export", "problems", "stale", "storage", "suggestions", "transfers", "usage", "waiting"]
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"]
# The author owns the workflow, and shares it with the member's group. The stranger is not signed in.
ANYONE = {"stranger", "viewer", "user", "member", "delegate", "author", "operator", "admin"}
SIGNED_IN = ANYONE - {"stranger"}
USERS = SIGNED_IN - {"viewer"}
AUTHOR = {"author"}
OWNERS = {"author", "delegate"}
OPERATORS = {"operator", "admin"}
INSIDERS = OWNERS | {"member"} | OPERATORS
ADMINS = {"admin"}
# Of the author's logins and storage.
KEEPERS = AUTHOR | ADMINS

PRIVATE = ["private-command", "private-words", "private-input", "private-tag", "private-rule", "private-fault"]
PRIVATE += ["private-variable", "private-argument", "private-result", "private-script", "private-wdl"]
JOBS = {"jobs": [{"command": "true"}]}
NEW_TASK = tasks.document(tasks.job("a"), name="New")
WDL = {"wdl": {"main": "a.wdl", "files": {"a.wdl": wdls.document(wdls.workflow(""))}}}


def form(who, **fields):
    return {"GET": who, "POST": (who, fields)}


def post(who, **fields):
    return {"POST": (who, fields)}


def get(who, query=""):
    return {"GET": who, "query": query}


# By name: who may use each method, and with what body. A method that is not listed is for nobody.
ROUTES = {
    **dict.fromkeys(["overview", "jobs", "trends", "plots", "sites", "loops", "messages", "history"], get(SIGNED_IN)),
    **dict.fromkeys(["workflow", "graph", "problems", "workflow-jobs", "jobs-csv", "workflow-trends"], get(SIGNED_IN)),
    **dict.fromkeys(
        ["tags", "stale", "kept", "workflow-history", "rules", "job", "attempt", "log", "download-log"], get(INSIDERS)
    ),
    "act": form(INSIDERS) | {"query": "action=retry&matching=yes"},
    "run": post(INSIDERS),
    "pause": form(INSIDERS),
    "cancel": form(INSIDERS),
    "limits": form(INSIDERS, max_concurrent=1, priority=0),
    "add-rule": form(INSIDERS, then="retry"),
    "remove-rule": post(INSIDERS),
    "delete": form(OWNERS | OPERATORS),
    "share": form(OWNERS),
    "free-kept": form(OWNERS, up_to=0),
    "submit": form(USERS),
    "draft": form(AUTHOR, name="new"),
    "discard-draft": post(AUTHOR),
    "hold-site": form(OPERATORS, reason="why"),
    "release-hold": post(OPERATORS),
    **dict.fromkeys(["transfers", "transfers-csv", "transfer-rate", "staged", "staged-csv"], get(SIGNED_IN)),
    **dict.fromkeys(["tape", "tape-csv", "logins", "login-health"], get(SIGNED_IN)),
    **dict.fromkeys(["pools", "pool", "pool-figures", "pool-list", "pool-detail"], get(SIGNED_IN)),
    "resume-transfers": form(USERS),
    **dict.fromkeys(["add-login", "add-storage", "globus-code", "unlink-globus"], form(USERS)),
    "change-login": form(KEEPERS, unix_name="other", means="keep"),
    "change-storage": form(KEEPERS, root="/other"),
    **dict.fromkeys(["remove-login", "remove-storage"], form(KEEPERS)),
    "test-login": post(KEEPERS),
    "connect-login": form(AUTHOR),
    "disconnect-login": form(KEEPERS),
    "link-globus": post(USERS),
    "globus-callback": get(USERS),
    "rollback": form(INSIDERS) | {"query": "matching=yes"},
    **dict.fromkeys(["tasks", "task", "task-dot", "task-plots", "task-figures", "stream"], get(SIGNED_IN)),
    **{each: get(SIGNED_IN) for row in ("stream", "instance") for each in (f"{row}s", f"{row}s-csv", f"{row}-ids")},
    **dict.fromkeys(["task-file", "download-task"], get(INSIDERS)),
    "upload-task": form(USERS, text=NEW_TASK),
    "create-streams": form(OWNERS, count=1, mode="PROD"),
    "throttle": form(INSIDERS, most=1),
    **dict.fromkeys(["roll-back-streams", "roll-back-instances"], form(INSIDERS) | {"query": "matching=yes"}),
    **dict.fromkeys(["wdl-timeline", "wdl-inputs", "wdl-inputs-json", "wdl-source"], get(INSIDERS)),
    **dict.fromkeys(
        ["wdl-outputs", "wdl-outputs-json", "call-files", "call-file", "download-call-file"], get(INSIDERS)
    ),
    "download-outputs": get(OWNERS),
    "submit-wdl": form(USERS),
    "add-wdl": post(USERS),
    **dict.fromkeys(["catalog", "catalog-folder", "catalog-search", "catalog-csv", "dataset"], get(USERS)),
    "rescan-dataset": post(OWNERS | OPERATORS),
    # Accounts.
    "login": form(ANYONE, username="author", password="a long phrase") | {"PUT": ANYONE},
    "logout": post(ANYONE),
    "sign-in-link": get(ANYONE),
    # Neither CAS nor certificates are set up here. tests/swifsite/ has them.
    "sign-in-cas": {},
    "sign-in-certificate": {},
    "profile": form(SIGNED_IN, form="token", name="new"),
    "change-email": form(SIGNED_IN, email="a@example.org"),
    "change-password": form(SIGNED_IN),
    "revoke-token": form(AUTHOR),
    "remove-delegate": post(AUTHOR),
    "me": get(SIGNED_IN),
    "sign-in-links": post(SIGNED_IN),
    "tokens": post(ANYONE, user="author", password="a long phrase", name="new"),
    "current-token": {"DELETE": SIGNED_IN},
    # The API.
    **dict.fromkeys(["api-root", "site-list", "workflow-outlook"], get(SIGNED_IN)),
    **{f"workflow-{each}": get(INSIDERS) for each in REPORTS},
    **{f"workflow-{each}": post(INSIDERS) for each in ("run", "pause", "cancel", "limits")},
    **{f"workflow-{each}-jobs": post(INSIDERS, all=True) for each in ("retry", "abandon", "bless", "resume", "cancel")},
    "workflow-modify-jobs": post(OWNERS, command="true"),
    "workflow-list": get(SIGNED_IN, "user=author") | post(OWNERS, name="new", user="author"),
    "workflow-detail": get(SIGNED_IN) | {"DELETE": OWNERS | OPERATORS},
    "workflow-import-file": post(OWNERS, name="new", **JOBS) | {"query": "user=author"},
    "workflow-kept-files": get(INSIDERS),
    "workflow-free-kept": post(OWNERS),
    "workflow-share": post(OWNERS, group=None),
    "workflow-rules": form(INSIDERS, problems=[]),
    "workflow-remove-rule": {"DELETE": INSIDERS},
    "workflow-subscriptions": form(INSIDERS, occasions=["done"]),
    "job-list": get(INSIDERS, "workflow={workflow}") | post(OWNERS, workflow="w", user="author", **JOBS),
    "job-add-jsub": {"POST": (OWNERS, "PROJECT: p\nTRACK: t\nCOMMAND: true"), "query": "workflow=w&user=author"},
    **dict.fromkeys(["job-detail", "attempt-detail", "attempt-log"], get(INSIDERS)),
    "event-list": get(INSIDERS, "workflow={workflow}"),
    "hold-list": get(SIGNED_IN) | post(OPERATORS, site="farm", reason="why"),
    "hold-detail": {"DELETE": OPERATORS},
    "workflow-add-site-job": post(OWNERS, all=True, site_job={"site": "far"}),
    "workflow-remove-site-job": post(OWNERS, all=True, site="far"),
    **dict.fromkeys(["transfer-list", "staged-file-list"], get(OWNERS | OPERATORS, "user=author")),
    "login-list": get(OWNERS | OPERATORS, "user=author")
    | post(KEEPERS, user="author", site="far", name="new", unix_name="somebody"),
    "login-detail": get(OWNERS | OPERATORS) | {"PATCH": (KEEPERS, {"unix_name": "other"}), "DELETE": KEEPERS},
    "login-test": post(KEEPERS),
    "login-connect": post(AUTHOR),
    "login-disconnect": post(KEEPERS),
    "storage-list": get(OWNERS | OPERATORS, "user=author")
    | post(KEEPERS, user="author", site="far", name="new", root="/new"),
    "storage-detail": get(OWNERS | OPERATORS) | {"PATCH": (KEEPERS, {"root": "/other"}), "DELETE": KEEPERS},
    "globus-link": get(SIGNED_IN) | {"DELETE": USERS},
    "globus-begin": post(USERS),
    "globus-finish": post(USERS, code="code"),
    **dict.fromkeys(["datacat-entry", "datacat-lineage"], get(USERS, "path=/f/d")),
    "datacat-search": post(USERS),
    "datacat-datasets": get(USERS)
    | post(OWNERS, user="author", datasets=[{"folder": "/f", "data_type": "T", "resource": "/d"}])
    | {"DELETE": OWNERS | OPERATORS, "DELETE query": "path=/f/d"},
    "datacat-containers": get(USERS, "path=/empty") | post(USERS, path="/new") | {"DELETE": OWNERS | OPERATORS},
    "datacat-locations": post(OWNERS | OPERATORS, path="/f/d", site="new", resource="/d")
    | {"PATCH": (OWNERS | OPERATORS, {"path": "/f/d", "site": "far", "master": True}), "DELETE": OWNERS | OPERATORS}
    | {"query": "path=/f/d&site=far"},
    "datacat-metadata": post(OWNERS | OPERATORS, path="/f/d", metadata={"a": 1}),
    "datacat-rescan": post(OWNERS | OPERATORS, path="/f/d"),
    "workflow-rollback": post(INSIDERS, all=True),
    "task-list": {"GET": SIGNED_IN, "POST": (OWNERS, NEW_TASK), "query": "user=author"},
    "task-validate": {"POST": (SIGNED_IN, NEW_TASK)},
    "task-find": get(SIGNED_IN, "name=T&user=author"),
    "task-detail": get(SIGNED_IN),
    "task-streams": post(OWNERS),
    "task-throttle": post(INSIDERS, most=1),
    **dict.fromkeys(["task-xml", "stream-detail"], get(INSIDERS)),
    **dict.fromkeys(["stream-list", "instance-list", "instance-count"], get(INSIDERS, "task={task}")),
    "stream-find": get(INSIDERS, "name=T[0]&user=author"),
    "stream-rollback": post(INSIDERS, streams=["T[0]"], user="author"),
    "wdl-list": post(OWNERS, workflow="new", user="author", **WDL),
    **dict.fromkeys(["wdl-validate", "wdl-template", "wdl-input-paths"], post(SIGNED_IN, **WDL)),
    "image-pull": post(USERS, image="tool", token="a"),
    "upload-missing": post(OWNERS, sizes={}) | {"query": "user=author"},
    "upload-pieces": {"POST": (OWNERS, ""), "query": "user=author"},
    "upload-list": post(OWNERS, folders=[]) | {"query": "user=author"},
    **dict.fromkeys(["workflow-wdl-outputs", "attempt-files"], get(INSIDERS)),
    "attempt-file": get(INSIDERS, "name=script"),
    "workflow-wdl-files": get(OWNERS),
    "workflow-wdl-checksums": post(OWNERS, paths=[]),
    "workflow-wdl-pieces": post(OWNERS, pieces=[]),
    "no-such-route": {},
    **dict.fromkeys(["schema", "api-docs", "healthz", "metrics"], get(ANYONE)),
}
# What those who may use a route are told when no worker is alive, and no sign-in to Globus is under way.
EXCUSES = {"healthz": 503, "globus-finish": 400}
# The site has no container runtime.
EXCUSES |= {"image-pull": 400}
# These refuse a request that came neither by https nor on loopback.
EXCUSES |= {"connect-login": 400, "login-connect": 400}
# What an admin can do with each kind of row, beside listing and viewing. Nobody else can do any of it.
ADMIN_ROWS = {
    "accounts_user": {"add", "change", "delete"},
    "accounts_token": {"delete"},
    "pools_pool": {"add", "change", "delete"},
    "pools_pilot": {"delete"},
    "auth_group": {"add", "change", "delete"},
    "sites_site": {"add", "change", "delete", "test"},
    **{rows: {"add", "change", "delete"} for rows in ("sites_login", "sites_storage", "workflows_webhook")},
    **dict.fromkeys(["sites_lease", "sites_sitehold", "workflows_notice"], frozenset()),
    **{f"transfers_{rows}": set() for rows in ("stagedcopy", "movertask", "spooled", "globusaccount")},
}
ADMIN_PAGES = {"index", "login", "logout", "password_change", "password_change_done", "autocomplete", "jsi18n"}
ADMIN_PAGES |= {"view_on_site", "app_list", "auth_user_password_change"}


def patterns(resolver=None, prefix=""):
    """Each route's name, with the names of its arguments."""
    for each in (resolver or get_resolver()).url_patterns:
        arguments = list(each.pattern.regex.groupindex)
        if isinstance(each, URLResolver):
            for name, inner in patterns(each, f"{each.namespace}:" if each.namespace else prefix):
                yield name, arguments + inner
        # The admin's nameless routes only redirect to others.
        elif each.name or prefix != "admin:":
            yield f"{prefix}{each.name or each.pattern}", arguments


def test_the_table_has_every_route_and_no_other():
    names = [name for name, _ in patterns()]
    pages = ("changelist", "add", "change", "delete", "history")
    admin = {f"admin:{rows}_{page}" for rows in ADMIN_ROWS for page in pages} | {"admin:sites_site_test"}
    assert sorted(names) == sorted(ROUTES.keys() | admin | {f"admin:{page}" for page in ADMIN_PAGES})


@pytest.fixture
def world(swif, site, give_login, globus):
    tiers = {"viewer": "viewer", "operator": "operator", "admin": "admin"}
    people = {name: swif.person(name, tiers.get(name, "user")) for name in sorted(SIGNED_IN)}
    author = people["author"]
    author.user.set_password("a long phrase")
    author.user.save()
    author.user.delegates.add(people["delegate"].user)
    people["member"].user.groups.add(group := Group.objects.create(name="hall"))
    login = give_login(author, site)
    far = Site.objects.create(name="far", batch="fake", root="/scratch", host="127.0.0.1", port=1)
    Path("private-input").touch()
    author.add(
        "a", "-input in private-input -tag private-tag private-tag", ": private-command; echo private-words; false"
    )
    author("add-rule w -log-matches private-rule")
    author("share w -group hall")
    author.run()
    processes = tasks.job("p", "pipelineSet r private-result"), tasks.script("s", "# private-script", after="p:FAILED")
    tasks.run(author, *processes, variables={"v": "private-variable"}, define="a=private-argument")
    author("share T -group hall")
    instance = Instance.objects.get(process__name="p")
    task = wdls.task("t", "echo private-wdl", outputs="File out = stdout()")
    body = 'if ("private-wdl" != "") { call t }'
    wdls.Wdl(author).start(wdls.document(task, wdls.workflow(body, "File? out = t.out")), name="run")
    author("share run -group hall")
    for name in ("user", "member", "delegate", "operator", "admin"):
        give_login(people[name], site)
    Lease.objects.filter(login=login, loop="reap").update(block_reason="private-fault")
    clients = {name: browser(person) for name, person in people.items()} | {"stranger": Client()}
    file = SimpleUploadedFile("w.json", json.dumps({"name": "draft", **JOBS}).encode())
    draft = clients["author"].post("/submit/", {"file": file}).url.split("/")[2]
    workflow, attempt = Workflow.objects.get(name="w"), author.attempt("a")
    hold = holds.place(swif.user, site, "why")
    dataset = {"folder": "/f", "data_type": "T", "resource": "/d"}
    author.server.post("catalog/datasets/", datasets=[dataset], attempt=attempt.id)
    author.server.post("catalog/locations/", path="/f/d", site="far", resource="/d")
    author.server.post("catalog/containers/", path="/empty")
    pool = Pool.objects.create(name="pool", site=site, slurm=far)
    Renter.objects.create(login=login, pool=pool, reason="private-fault")
    failed = {"state": "ended", "ended_at": hold.starts_at, "failure": "private-fault", "last_words": "private-words"}
    pilot = pool.pilots.create(login=login, slurm_login=login, shape=[0, 1, 1, 1], wall_secs=60, **failed)
    ids = {
        "pool": pool.id,
        "pilot": pilot.id,
        "container": Dataset.objects.get().container_id,
        "dataset": Dataset.objects.get().id,
        "workflow": workflow.id,
        "job": attempt.job_id,
        "attempt": attempt.id,
        "rule": Rule.objects.get().id,
        "site": site.id,
        "hold": hold.id,
        "token": author.user.tokens.get().id,
        "user": people["delegate"].user.id,
        "draft": draft,
        "group": group.id,
        "login": Login.objects.create(user=author.user, site=far, method="ssh", unix_name="somebody").id,
        "storage": Storage.objects.create(user=author.user, site=far, name="own", root="/own").id,
        "task": instance.stream.task_id,
        "stream": instance.stream_id,
        "instance": instance.job_id,
        "wdl": {"workflow": author.attempt("t").workflow_id, "attempt": author.attempt("t").id, "name": "script"},
        "call": author.attempt("t").job_id,
        "transfers_movertask": MoverTask.objects.create(login=login, home=login, kind="copy", inbound=True).id,
        "spooled": Spooled.objects.create(login=login, size=1).id,
        "globusaccount": GlobusAccount.objects.create(user=author.user).id,
        "lease": Lease.objects.first().id,
        "copy": StagedCopy.objects.get().id,
        "webhook": Webhook.objects.create(name="hook", url="http://127.0.0.1:9/").id,
        "notice": Notice.objects.create(workflow=workflow, occasion="done", key="k", due_at=None).id,
        "secret": SignInLink.issue(people["user"].user, "/"),
    }
    return SimpleNamespace(people=people, clients=clients, ids=ids)


def url_of(name, arguments, ids):
    if re.search("wdl|outputs|(call|attempt)-file", name):
        ids = ids | ids["wdl"]

    def value(argument):
        if argument == "stream":
            return "stdout"
        if argument == "pk":
            return ids[name.partition("-")[0]]
        return ids["draft" if "draft" in name else argument.removesuffix("_id")]

    if name == "no-such-route":
        return "/api/v1/nothing/"
    return reverse(name, kwargs={argument: value(argument) for argument in arguments})


def attempt_request(world, who, method, url, body):
    """Returns the status, the content, and the tables written to. Whatever it does is taken back."""
    client, in_api = world.clients[who], url.startswith("/api/v1/")
    cookies = deepcopy(client.cookies)
    with transaction.atomic():
        if in_api:
            client = world.people[who].server.client if who in world.people else Client()
            data, kind = body if isinstance(body, str) else json.dumps(body), "application/json"
        else:
            is_confirmed = method == "POST" and re.search("/(act|rollback|create)/", url)
            asked = hidden_fields(client.get(url)) if is_confirmed else {}
            data, kind = urlencode(asked | body), "application/x-www-form-urlencoded"
        with CaptureQueriesContext(connection) as queries:
            response = client.generic(method, url, data if method in ("POST", "PUT", "PATCH") else "", kind)
            content = response.getvalue().decode(errors="replace")
        transaction.set_rollback(True)
    world.clients[who].cookies = cookies
    written = {
        found[1] for each in queries if (found := re.match(r"(?:INSERT INTO|UPDATE|DELETE FROM) \W?(\w+)", each["sql"]))
    }
    is_sent_to_sign_in = response.status_code == 302 and response.url.startswith("/sign-in/?next=")
    # A token's use is noted, and so is the receipt of a request that may be repeated.
    return (
        401 if is_sent_to_sign_in else response.status_code,
        content,
        written - {"accounts_token", "workflows_idempotencyrecord"},
    )


@pytest.mark.parametrize("who", sorted(ANYONE))
@pytest.mark.sampled("user")
def test_each_route_is_for_those_in_the_table(world, who):
    wrong = []
    for name, arguments in patterns():
        if name.startswith("admin:"):
            continue
        rule = ROUTES[name]
        for method in METHODS:
            query = rule.get(f"{method} query", rule.get("query", "")).format(**world.ids)
            url = f"{url_of(name, arguments, world.ids)}?{query}".removesuffix("?")
            allowed, body = rule[method] if isinstance(rule.get(method), tuple) else (rule.get(method, set()), {})
            status, content, written = attempt_request(world, who, method, url, body)
            if method == "OPTIONS" or (method == "HEAD" and who in rule.get("GET", ())):
                is_right = not written and (status < 500 or name == "healthz")
            elif who in allowed:
                is_right = status < 400 or status == EXCUSES.get(name)
            else:
                is_right = status in (401, 403, 404, 405) and not written
            leaked = [] if who in INSIDERS else [word for word in PRIVATE if word in content]
            if leaked or not is_right:
                wrong.append((method, url, status, written, leaked))
    assert wrong == []


@pytest.mark.parametrize("who", sorted(ANYONE))
@pytest.mark.sampled("user")
@pytest.mark.slow
def test_the_admin_is_for_admins_and_edits_no_state(world, who):
    wrong = []
    for name, arguments in patterns():
        rows, _, page = name.removeprefix("admin:").rpartition("_")
        # Its sign-in page only leads to the site's.
        if not name.startswith("admin:") or name == "admin:login":
            continue
        row_id = world.ids.get(rows) or world.ids.get(rows.partition("_")[2], world.ids["user"])
        url = reverse(name, kwargs={each: "sites" if each == "app_label" else row_id for each in arguments})
        for method in METHODS:
            status, _, written = attempt_request(world, who, method, url, {"post": "yes"})
            if who not in ADMINS:
                is_right = status == (401 if who == "stranger" else 403) and not written
            elif rows not in ADMIN_ROWS or method not in ("GET", "POST"):
                is_right = status < 500
            elif page in ADMIN_ROWS[rows] | {"changelist", "history"} or (page, method) == ("change", "GET"):
                is_right = status < 400 or (page, method) == ("test", "GET")
            else:
                is_right = status == 403 and not written
            if not is_right:
                wrong.append((method, url, status, written))
    assert wrong == []


def test_no_page_answers_a_post_that_a_reload_would_send_again(world):
    """What changes something redirects. A page that comes back instead has the script that makes a reload a GET."""
    pages = {}
    for name, arguments in patterns():
        if "POST" in (rule := ROUTES.get(name, {})) and not (url := url_of(name, arguments, world.ids)).startswith(
            "/api/"
        ):
            allowed, body = rule["POST"]
            who = "author" if "author" in allowed else "admin"
            for sent in (body, {"form": "token"}):
                status, content, written = attempt_request(world, who, "POST", f"{url}?{rule.get('query', '')}", sent)
                if status != 302:
                    pages[name, str(sent)] = (
                        written - {"workflows_workflow"},
                        "posted.js" in content,
                        'id="secret"' in content,
                    )
    assert {key: found for key, found in pages.items() if found != (set(), True, False)} == {}
    assert {"profile", "submit", "add-wdl", "login"} <= {name for name, _ in pages}
    assert "posted.js" in attempt_request(world, "admin", "POST", "/admin/sites/site/add/", {})[1]


def test_what_is_private_is_there_to_be_seen(world):
    """Otherwise the search for leaks would prove nothing."""
    paths = ["/jobs/{job}/", "/workflows/{workflow}/rules/", "/loops/", "/jobs/{instance}/", "/tasks/{task}/xml/"]
    paths += ["/jobs/{call}/"]
    seen = "".join(world.clients["author"].get(path.format(**world.ids)).text for path in paths)
    assert [word for word in PRIVATE if word not in seen] == []
