"""The plug-in for WDL runs: each call is a job. Only the evaluator, a separate process, uses miniwdl."""
