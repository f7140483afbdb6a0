"""Creating streams and their jobs, and keeping each stream's status true to its processes and substreams."""
