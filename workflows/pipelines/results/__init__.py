"""What a process leaves when it ends: variables, substreams, and datasets with their lineage."""
