"""The Globus mover, and the links between users and their Globus accounts."""
