"""Chunk decoders. Each compiles, or loads from the cache, when its module is imported."""
