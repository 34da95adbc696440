"""What this process may use of its machine, and how it is told to end."""
