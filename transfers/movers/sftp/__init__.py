"""The sftp mover. Its tasks are processes (task.py) that import this package, so nothing here may load Django."""
