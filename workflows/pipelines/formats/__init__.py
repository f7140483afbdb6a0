"""Reads what users write: task files, expressions, arguments, batch options and summaries. It needs no database."""
