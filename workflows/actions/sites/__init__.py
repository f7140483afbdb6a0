"""What users and administrators do to sites, logins and storage."""
