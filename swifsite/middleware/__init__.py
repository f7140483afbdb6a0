"""What keeps the web server answering: limits on requests, and replies during an outage."""
