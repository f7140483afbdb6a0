"""What every loop runs on: its leases and wake-ups, the pass, and the message log."""
