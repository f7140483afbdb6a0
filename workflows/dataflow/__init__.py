"""What a plain workflow's jobs read and write, and what follows from that.

outputs.py     which jobs write a path, and what they have delivered there
linking.py     has each job wait for the writers of its inputs
cycles.py      gives up those of these waits that would never end
reruns.py     notes the readers of what was just delivered
reruns.py   runs those again that have read something else
input_checks.py has a file made again that its reader, or a later job, has replaced
input_checks.py      keeps an older file from standing in for an output that was not made
stale.py       compares done jobs with the files as they are now
conflicts.py     keeps an output from taking the place of an unrelated job's
replacement.py     says what an output may replace, and records the other files, in workflows of every kind
"""
