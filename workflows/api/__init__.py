"""The engine's REST API. It checks the shape of requests, and calls workflows.actions and workflows.reports."""
