"""The machinery that runs loops: leases, wake-ups, passes and the message log. sites/models/loop.py lists them."""
