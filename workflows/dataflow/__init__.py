"""Orders a plain workflow's jobs by the files that they read and write, and reruns the readers of a changed file."""
