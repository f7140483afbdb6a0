"""A login's directories at its site: who owns them, and how much free space they have."""
