"""The data catalog: folders, groups, datasets, versions and locations. Permissions are checked by its callers."""
