"""`swifsite audit`: whether the rules that always hold do hold. It changes nothing, and the server may be running.

runner.py    the whole audit, and how it keeps work in flight from looking like a fault
jobs.py       each job against its attempts, its history and its dependencies
counts.py     a workflow's summary, tallies and barriers against its jobs
room.py       transfers, staged copies and quotas
stuck.py      work that no loop is going to take
batch.py      a login's batch jobs, and the wrappers' records
leftovers.py  what lies in a login's directories and belongs to nothing
outputs.py    delivered files
"""
