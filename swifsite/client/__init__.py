"""The command-line clients. They talk REST, and import no Django and nothing that is slow to load."""
