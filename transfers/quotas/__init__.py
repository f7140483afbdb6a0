"""Sharing out the room in storages and in the tape spool, and evicting files to make more."""
