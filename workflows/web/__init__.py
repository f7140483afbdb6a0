"""The dashboard. Its buttons call workflows.actions, as the API does."""
