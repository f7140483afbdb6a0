"""Good input that uses as much as it can of each format, to be damaged."""

SITE_JOB = {
    **{"site": "far", "command": ["echo", "a"], "shell": "/bin/sh", "account": "a", "partition": "p", "os": "el9"},
    **{"cpu_cores": 2, "ram_bytes": 10**9, "disk_bytes": 10**9, "disk_bytes_type": "scratch", "time_secs": 60},
    **{"constraint": "c", "exclusive": True, "batch_flags": ["--mem=1G"], "stdout": "/logs/out", "track": "debug"},
}
JOB = {
    **SITE_JOB,
    **{"site": "farm", "name": "new", "phase": 1, "catalog": "/f", "image": "ubuntu:22.04"},
    "site_jobs": [{"site": "far", "project": "p"}],
    "inputs": [{"local": "in", "remote": "file:/data/in"}],
    "outputs": [{"local": "out", "remote": "/data/out", "optional": True}],
    "tags": [{"name": "run", "value": "7"}],
    "antecedents": ["a"],
    "conditions": ["file:/data/ready"],
}
RULE = {
    **{"problems": ["SLURM_FAILED"], "exit_code": 1, "log_matches": "a+", "then": "retry"},
    **{"ram_bytes": {"operation": "mult", "value": 2}, "time_secs": {"operation": "add", "value": 60}},
    **{"max_ram_bytes": 10**10, "max_attempts": 3, "backoff_secs": 5},
}
IMPORT_FILE = {
    **{"name": "new", "site": "farm", "site_login": "", "site_storage": "", "max_dispatched": 5, "max_problems": 5},
    **{"job_limit": 5, "phase_limit": 5, "rules": [RULE], "jobs": [JOB, {"name": "a", "command": "true"}]},
}
METADATA = {"nRun": 7, "sNote": "a", "tStart": {"timestamp": "2026-03-01T12:00:00Z"}, "tEnd": "2026-03-01", "x": 0.5}
PYTHON_2 = """\
from __future__ import with_statement
import os, string
class A(object):
\tdef f(self, (a, b), c=0777L, *d, **e):
\t\tprint >>sys.stderr, ur'x\\d', `a`, "%s" % b,
\t\texec "x = 1" in e
try:
    x = [k / 2 for k in 1, 2 if k <> 3 and d.has_key(k)]
    x /= (lambda (a, b): a)(x[1:])
except (KeyError, OSError), error:
    raise ValueError, "a" 'b', None
finally:
    print
"""
