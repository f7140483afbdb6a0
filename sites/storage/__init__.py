"""A login's directories at its site: who owns them, and how much room their disks have."""
