"""Rolling back streams and process instances: what a rollback reaches, and carrying it out in slices."""
