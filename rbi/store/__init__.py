"""The run folder: formats, atomic writes, counters, leases and discovery. See docs/format.md."""
