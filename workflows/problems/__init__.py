"""What a problem has in common with others, what might cure it, and what a rule does about it."""
