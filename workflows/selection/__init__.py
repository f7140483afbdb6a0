"""Which jobs a list shows, or an action is for. The API, the pages and the actions all select jobs here."""
