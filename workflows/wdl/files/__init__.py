"""A run's files at the sites: looking at inputs, the store of calls' outputs, and delivering final outputs."""
