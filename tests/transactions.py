"""What each transaction does. A test is itself one transaction, so the product's outermost ones are savepoints."""

import time
from contextlib import contextmanager
from dataclasses import dataclass

from django.db import connection


@dataclass
class Cost:
    statements: int = 0
    # That were written.
    rows: int = 0
    seconds: float = 0


def depth():
    return len(connection.savepoint_ids)


@contextmanager
def recording(after_each=None):
    """Gives a list to which the cost of each is added. `after_each` is called between them, and is not counted."""
    costs, outside, state = [], depth(), {"open": None, "paused": False}

    def record(execute, sql, params, many, context):
        if state["paused"]:
            return execute(sql, params, many, context)
        if depth() == outside and str(sql).startswith("SAVEPOINT"):
            state["open"] = Cost(seconds=time.thread_time())
        result = execute(sql, params, many, context)
        if cost := state["open"]:
            cost.statements += 1
            if (sql[:6].decode() if isinstance(sql, bytes) else sql[:6]) in ("INSERT", "UPDATE", "DELETE"):
                cost.rows += max(context["cursor"].rowcount, 0)
            elif depth() == outside and str(sql).startswith("RELEASE"):
                cost.seconds, state["open"], state["paused"] = time.thread_time() - cost.seconds, None, True
                costs.append(cost)
                if after_each and cost.rows:
                    after_each()
                state["paused"] = False
        return result

    with connection.execute_wrapper(record):
        yield costs
