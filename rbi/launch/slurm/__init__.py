"""Submits a run's jobs, finds them in the queue, and requeues them. Slurm does the scheduling."""
