"""The engine: workflows, jobs and attempts, what users may do to them, and the loops that move them on."""
