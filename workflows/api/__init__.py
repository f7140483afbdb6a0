"""The REST API. It checks the shape of requests and calls workflows.actions."""
