"""The scriptlet loop, which answers the questions that one login's running scriptlets ask the server.

A question and its answer are files in the attempt's directory, so any worker can serve it, also after a restart.
"""

import json
import logging
import time
from collections.abc import Mapping

from django.db import Error as DatabaseError

from sites.loops.leases import PassContext, patience
from sites.shells import call, library
from workflows.errors import Invalid
from workflows.models import Attempt
from workflows.pipelines.launch.context import Context
from workflows.pipelines.models import Instance

log = logging.getLogger(__name__)

PASS_SECONDS = 2.0
# A script that has just been answered is likely to ask again at once.
LINGER_HUNDREDTHS = 5
MAX_QUESTION_BYTES = 8 * 10**6


def run(ctx: PassContext) -> float | None:
    running = Attempt.objects.filter(may_be_running=True, login=ctx.login, direct=True, submitted_at__isnull=False)
    if not (attempts := {each.id: each for each in running.select_related("workflow__owner").defer("command")}):
        return None
    places = [word for attempt in attempts.values() for word in (attempt.id, attempt.directory)]
    shell, stop = ctx.login.shell(), time.monotonic() + PASS_SECONDS
    answers: list[str] = []
    while time.monotonic() < stop or answers:
        poll = [call("questions", LINGER_HUNDREDTHS, MAX_QUESTION_BYTES, *places)] if time.monotonic() < stop else []
        questions = shell.ask(library("workflows.pipelines", "loop.sh"), answers + poll)
        if poll and not questions:
            latest = max(each.submitted_at for each in attempts.values() if each.submitted_at)
            return 0.02 if answers else patience(latest, 0.02, 0.5)
        answers = [_answer(attempts, *question) for question in questions]
    return 0


def _answer(attempts: Mapping[int, Attempt], attempt_id: str, number: str, text: str) -> str:
    attempt = attempts[int(attempt_id)]
    try:
        asked = json.loads(text)
        mode = Instance.objects.values_list("stream__mode", flat=True).get(job_id=attempt.job_id)
        result = Context(attempt.workflow).answer(asked["question"], *asked["arguments"], mode=mode)
        reply = json.dumps({"result": result})
    except Invalid as error:
        reply = json.dumps({"error": str(error)})
    except DatabaseError:
        raise
    except Exception as error:
        # One bad question must not keep the others from being answered.
        log.warning("a question of %s could not be answered", attempt, exc_info=True)
        reply = json.dumps({"error": f"the server could not answer: {type(error).__name__}"})
    return call("answer", attempt.directory, number, reply)
