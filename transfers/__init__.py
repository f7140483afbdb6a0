"""Moves jobs' files between home, the sites and tape, and keeps the data catalog."""
