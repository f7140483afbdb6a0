"""The copy mover, which moves files within the file systems of the home site."""
