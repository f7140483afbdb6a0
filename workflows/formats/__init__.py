"""Job specifications, and the readers and writers of the files that hold them: import files, Auger files and rules."""
