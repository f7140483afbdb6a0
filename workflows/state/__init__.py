"""The states of jobs and attempts, and what follows from them. Only states.py changes one."""
