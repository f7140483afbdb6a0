"""The REST routes for tasks, streams and process instances."""
