"""A database that was restored from a backup catches up with what the sites have done since, so that none is redone.

detection.py     the whole installation learns of a restore, and gives out no id again
catch_up.py  one login compares the database with its site, and commits what it lacks as lost attempts
ledgers.py      finds those in the ledgers
adoption.py     a job takes up its lost attempts: at once, or when its plug-in has made and released it again
renumber.py  what has yet to reach a site gets ids that no file there has
waiting.py      a job that may have run at another site waits until the login there has caught up
"""
