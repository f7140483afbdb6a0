"""The dashboard. Its views call workflows.actions, as the API does."""
