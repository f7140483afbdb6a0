"""The versions of sources, their staged copies, and the files that outputs have displaced."""
