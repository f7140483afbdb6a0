"""`swifsite audit`: checks the engine's invariants. It changes nothing, and the server may be running."""
