"""`rbi doctor`: tests a filesystem and a machine before a run depends on them."""
