"""Sets up runs, and starts and supervises their processes."""
