"""What it takes for SQLite and MySQL to behave alike, and to be quick with many rows. It has no models."""
