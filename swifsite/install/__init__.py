"""Setting up a new installation, and checking one before it is deployed."""
