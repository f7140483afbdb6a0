"""Finding out what a transfer needs: its source, its version and its staged copy."""
