"""Shapes, tiles and errors."""
