"""Consumers that save a dataset. Each output appears complete and durable, or not at all."""
