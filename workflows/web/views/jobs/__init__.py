"""The pages of jobs and attempts, and the actions on jobs."""
