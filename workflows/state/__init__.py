"""The states of jobs and attempts, and the counts and dependencies that follow from them."""
