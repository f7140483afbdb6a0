"""The stand-in's Globus Transfer: collections that are directories, and tasks that move their files."""

import ctypes
import errno
import hashlib
import json
import os
import pwd
import shutil
import time
import uuid
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from tests.standins.globus_auth import TRANSFER_SCOPE, Refusal, data_access

LIBC = ctypes.CDLL(None)
RETRY_SECONDS = 0.02
SKIPPABLE = ("FILE_NOT_FOUND", "PERMISSION_DENIED", "AMBIGUOUS_PATH")
CODES = {
    errno.ENOENT: "FILE_NOT_FOUND",
    errno.EACCES: "PERMISSION_DENIED",
    errno.EISDIR: "AMBIGUOUS_PATH",
    errno.ENOTDIR: "AMBIGUOUS_PATH",
    errno.ENOSPC: "NO_SPACE_LEFT",
    errno.EDQUOT: "QUOTA_EXCEEDED",
}


class FileFault(Exception):
    def __init__(self, code, path, at_source=False):
        self.code, self.path, self.at_source = code, path, at_source


@dataclass
class Collection:
    root: Path
    # A name, or names by identity.
    unix_user: str | dict | None
    needs_consent: bool
    # What each try to use it ends in, such as CONNECT_FAILED.
    fault: str = ""
    # Its authorization_parameters, and whether the session must meet them even for a look at a task.
    demand: dict = field(default_factory=dict)
    high_assurance: bool = False

    @contextmanager
    def reach(self, identity, path, at_source=False):
        """Yields the file that Globus calls `path`, while this thread has the rights of the identity's Unix user."""
        name = self.unix_user[identity] if isinstance(self.unix_user, dict) else self.unix_user
        account = pwd.getpwnam(name) if name else None
        # Unlike setuid, these two change only the calling thread.
        LIBC.setfsgid(account.pw_gid if account else os.getegid())
        LIBC.setfsuid(account.pw_uid if account else os.geteuid())
        try:
            file = self.root / path.lstrip("/")
            # Collections differ in which links they follow. This one takes the strictest line.
            if file.is_symlink() or not file.resolve().is_relative_to(self.root):
                raise FileFault("PERMISSION_DENIED", path, at_source)
            yield file
        except OSError as error:
            raise FileFault(CODES.get(error.errno, "ENDPOINT_ERROR"), path, at_source) from None
        finally:
            LIBC.setfsuid(os.geteuid())
            LIBC.setfsgid(os.getegid())


@dataclass
class Task:
    identity: str
    request: dict
    waiting: deque
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    status: str = "ACTIVE"
    nice_status: str = "Queued"
    fatal_error: dict | None = None
    moved: list = field(default_factory=list)
    skipped: list = field(default_factory=list)
    # The newest first.
    events: deque = field(default_factory=lambda: deque(maxlen=2000))
    retry_at: float = 0
    # It is INACTIVE until its identity has signed in this often.
    needs_sign_ins: float = 0

    @property
    def open(self):
        return self.status in ("ACTIVE", "INACTIVE")

    @property
    def ends(self):
        return self.request["source_endpoint"], self.request["destination_endpoint"]

    def note(self, code, details="", is_error=True):
        event = {"code": code, "description": words(code), "details": details, "is_error": is_error}
        self.events.appendleft(event | {"DATA_TYPE": "event", "time": datetime.now(UTC).isoformat(timespec="seconds")})

    def fail(self, code):
        self.status, self.fatal_error = "FAILED", {"code": code, "description": words(code)}
        self.note(code)


def words(code):
    return code.lower().replace("_", " ")


def login_denied(demand):
    """What the collection's GridFTP server says. Of domains, it names only those that it allows."""
    if domains := demand.get("session_required_single_domain"):
        result = {"detail": {"DATA_TYPE": "not_from_allowed_domain#1.0.0", "allowed_domains": domains}}
    else:
        result = {"authorization_parameters": demand}
    result = json.dumps({"DATA_TYPE": "result#1.0.0", "code": "permission_denied", **result})
    return (
        f"530-Login incorrect. : GlobusError: v=1 c=LOGIN_DENIED\\r\\n530-GridFTP-JSON-Result: {result}\\r\\n530 End."
    )


def paths(request):
    ends = request["source_endpoint"], request["destination_endpoint"]
    return {(*ends, item["source_path"], item["destination_path"]) for item in request["DATA"]}


def md5(file):
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "md5").hexdigest()


class Transfer:
    def __init__(self, auth):
        self.auth = auth
        self.collections, self.tasks = {}, {}
        # Each id that was given out, and its task if it has one.
        self.submissions = {}
        self.most_open = self.duplicates = self.conflicts = 0
        self.page_size = 3
        self.reports_checksums = True
        # task_list does not show tasks yet.
        self.list_lags = False
        # Whether a refusal has authorization_parameters, or only the collection's words.
        self.names_parameters = True
        # The status of a task that a collection no longer lets in.
        self.status_when_denied = "ACTIVE"
        # How many more files may be moved before all tasks are paused.
        self.allowance = float("inf")
        # Lists of a pattern, a code, whether it is the source's fault, and how many more times.
        self.file_faults = []

    def submission_id(self):
        self.submissions[value := str(uuid.uuid4())] = None
        return {"DATA_TYPE": "submission_id", "value": value}

    def submit(self, identity, request):
        if request.get("submission_id") not in self.submissions:
            raise Refusal(400, code="ClientError.BadRequest", message="Invalid submission_id")
        if task := self.submissions[request["submission_id"]]:
            self.duplicates += 1
            return 200, {"code": "Duplicate", "task_id": task.id}
        names = [item[end] for item in request["DATA"] for end in ("source_path", "destination_path")]
        if not names or None in request.values() or any("\n" in name for name in names):
            raise Refusal(400, code="ClientError.BadRequest", message="The transfer document is not valid")
        task = Task(identity, request, deque(request["DATA"]))
        for each in set(task.ends) - set(self.collections):
            raise Refusal(404, code="EndpointNotFound", message=f"No such endpoint '{each}'")
        if lacking := self._lacking_consent(task):
            scopes = [f"{TRANSFER_SCOPE}[*{scope}]" for scope in lacking]
            message = "Missing required data_access consent"
            raise Refusal(403, code="ConsentRequired", message=message, required_scopes=scopes)
        self._check_session(task)
        if any(
            it.open and it.identity == identity and paths(it.request) & paths(request) for it in self.tasks.values()
        ):
            self.conflicts += 1
            raise Refusal(409, code="Conflict", message="A transfer with identical paths has not yet completed")
        self.tasks[task.id] = self.submissions[request["submission_id"]] = task
        self.most_open = max(self.most_open, sum(each.open for each in self.tasks.values()))
        return 202, {"code": "Accepted", "task_id": task.id}

    def task_list(self, identity, query):
        found = [self.describe(it) for it in reversed(self.tasks.values()) if it.identity == identity]
        for clause in filter(None, query.get("filter", "").split("/")):
            key, _, wanted = clause.partition(":")
            found = [it for it in found if it[key] in [each.removeprefix("=") for each in wanted.split(",")]]
        return self._by_offset([] if self.list_lags else found, query)

    def about_task(self, identity, task_id, part, query):
        if not (task := self.tasks.get(task_id)):
            raise Refusal(404, code="TaskNotFound", message=f"Task ID {task_id} not found")
        if task.identity != identity:
            raise Refusal(403, code="PermissionDenied", message="The task is not yours")
        if any(self.collections[each].high_assurance for each in task.ends):
            self._check_session(task)
        if not part:
            return self.describe(task)
        if part == "event_list":
            errors_only = query.get("filter") == "is_error:1"
            return self._by_offset([it for it in task.events if it["is_error"] or not errors_only], query)
        if part == "cancel":
            if not task.open:
                return {"code": "TaskComplete"}
            task.fail("CANCELED")
            return {"code": "Canceled"}
        if task.open:
            raise Refusal(400, code="ClientError.BadRequest", message="The task has not completed")
        rows = {"successful_transfers": task.moved, "skipped_errors": task.skipped}[part]
        end = (start := int(query.get("marker", 0))) + self.page_size
        return {"DATA": rows[start:end], "marker": start, "next_marker": end if end < len(rows) else None}

    def describe(self, task):
        return {
            "DATA_TYPE": "task",
            "type": "TRANSFER",
            "task_id": task.id,
            "label": task.request.get("label"),
            "status": task.status,
            "nice_status": task.nice_status if task.open else None,
            "nice_status_short_description": words(task.nice_status) if task.open else None,
            "is_paused": task.open and self.allowance <= 0,
            "fatal_error": task.fatal_error,
            "source_endpoint_id": task.ends[0],
            "destination_endpoint_id": task.ends[1],
            "bytes_transferred": sum(each["size"] for each in task.moved),
            "files_transferred": len(task.moved),
            "subtasks_skipped_errors": len(task.skipped),
            "history_deleted": False,
        }

    def advance(self, task):
        """Try the task's next file. Returns whether there was anything to try."""
        if not task.open:
            return False
        if self._lacking_consent(task) or self.auth.sign_ins[task.identity] < task.needs_sign_ins:
            task.status, task.nice_status = "INACTIVE", "EXPIRED_CREDENTIALS"
            return False
        if demand := self._unmet_demand(task):
            if task.nice_status != "PERMISSION_DENIED":
                task.note("PERMISSION_DENIED", json.dumps({"error": {"body": login_denied(demand)}}))
                task.status, task.nice_status = self.status_when_denied, "PERMISSION_DENIED"
            if task.status == "FAILED":
                task.fail("PERMISSION_DENIED")
            return False
        if task.status == "INACTIVE":
            task.status, task.nice_status = "ACTIVE", "OK"
        if self.allowance <= 0 or time.monotonic() < task.retry_at:
            return False
        item = task.waiting.popleft()
        try:
            task.moved.append(self._copy(task, item))
            task.nice_status = "OK"
            task.note("PROGRESS", is_error=False)
            self.allowance -= 1
        except FileFault as fault:
            self._stumble(task, item, fault)
        if task.open and not task.waiting:
            task.status = "SUCCEEDED"
        return True

    def _stumble(self, task, item, fault):
        context = [{"operation": "File Transfer", "path": fault.path}] if fault.path else []
        details = json.dumps({"context": context, "error": {"body": f"550 {words(fault.code)}"}}, indent=2)
        task.note(fault.code, details)
        if fault.at_source and fault.code in SKIPPABLE and task.request.get("skip_source_errors"):
            task.skipped.append(item | {"error_code": fault.code, "error_details": f"550 {words(fault.code)}"})
        elif fault.code == "EXTERNAL_CHECKSUM_MISMATCH" or (
            fault.code == "QUOTA_EXCEEDED" and task.request.get("fail_on_quota_errors")
        ):
            task.fail(fault.code)
        else:
            task.waiting.append(item)
            task.nice_status, task.retry_at = fault.code, time.monotonic() + RETRY_SECONDS

    def _copy(self, task, item):
        here, there = (self.collections[each] for each in task.ends)
        origin, goal = item["source_path"], item["destination_path"]
        if here.fault or there.fault:
            raise FileFault(here.fault or there.fault, "")
        garbled = self._planned_fault(origin, goal)
        with here.reach(task.identity, origin, at_source=True) as file:
            checksum, source = md5(file), file.open("rb")
        with source, there.reach(task.identity, goal) as file:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as copy:
                shutil.copyfileobj(source, copy)
                if garbled:
                    copy.seek(0)
                    copy.write(b"\xff")
            size, arrived = file.stat().st_size, md5(file)
        if item.get("external_checksum", checksum) != checksum:
            raise FileFault("EXTERNAL_CHECKSUM_MISMATCH", origin)
        if task.request.get("verify_checksum") and arrived != checksum:
            raise FileFault("VERIFY_CHECKSUM", goal)
        row = {"DATA_TYPE": "successful_transfer", "source_path": origin, "destination_path": goal, "size": size}
        return row | ({"checksum": checksum, "checksum_algorithm": "MD5"} if self.reports_checksums else {})

    def _planned_fault(self, origin, goal):
        """Raises the one that a test has asked for, or returns True if the bytes are to be garbled on their way."""
        for planned in self.file_faults:
            pattern, code, at_source, times = planned
            if times > 0 and (fnmatchcase(origin, pattern) or fnmatchcase(goal, pattern)):
                planned[-1] -= 1
                if code == "VERIFY_CHECKSUM":
                    return True
                raise FileFault(code, origin if at_source else goal, at_source)
        return False

    def _lacking_consent(self, task):
        needed = {data_access(each) for each in task.ends if self.collections[each].needs_consent}
        return sorted(needed - self.auth.consents[task.identity])

    def _unmet_demand(self, task):
        demands = (self.collections[each].demand for each in task.ends)
        return next((demand for demand in demands if not self.auth.meets(task.identity, demand)), None)

    def _check_session(self, task):
        if demand := self._unmet_demand(task):
            parameters = {"session_message": "Session reauthentication required (Globus Transfer)", **demand}
            more = {"authorization_parameters": parameters} if self.names_parameters else {}
            raise Refusal(403, code="PermissionDenied", message=login_denied(demand), **more)

    def _by_offset(self, rows, query):
        offset, limit = int(query.get("offset", 0)), int(query.get("limit", 10))
        page = rows[offset : offset + limit]
        return {"DATA": page, "offset": offset, "limit": limit, "length": len(page), "total": len(rows)}
