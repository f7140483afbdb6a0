"""The plug-in for SRS Pipeline tasks: a version of a task is a workflow, and each process instance is a job."""
