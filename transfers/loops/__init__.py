"""The transfer loop and the tape loop, which move one login's files."""
