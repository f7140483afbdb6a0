"""The loops that move one login's files. The way of a transfer through its states is drawn in docs/architecture.md."""
