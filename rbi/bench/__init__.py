"""`rbi bench`: speed, disk and memory, each beside a baseline from the same run."""
