"""Partitioning and scheduling, as pure code with no I/O."""
