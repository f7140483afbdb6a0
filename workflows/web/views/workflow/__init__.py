"""A workflow's tabs and buttons, and the upload that creates a workflow."""
