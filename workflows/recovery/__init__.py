"""Catches a restored database up with what the sites have done since the backup, so that nothing runs twice."""
