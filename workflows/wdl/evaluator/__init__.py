"""Reads and evaluates WDL with miniwdl, in a process of its own that has limits on time and memory.

It has no database and opens no user's file. It replies with questions about files, and is asked again with the
answers. ../evaluation.py is the server's side.
"""
