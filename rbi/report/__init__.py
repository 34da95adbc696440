"""`rbi report`: compares runs across seeds and games."""
