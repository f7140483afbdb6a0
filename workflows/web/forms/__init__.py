"""The pages' forms and their fields. workflows.actions checks the values again, as it does the API's."""
