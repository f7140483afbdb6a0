"""One call of a WDL task: its job, its launch script, its outputs, and the files kept with its logs."""
