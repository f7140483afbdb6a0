"""What users are told of a workflow: its status, its problems, why its jobs wait, and what it has used."""
