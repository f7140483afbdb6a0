"""The pages of SRS tasks, their streams and their process instances."""
