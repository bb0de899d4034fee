"""Datasets: opening them, their views, and the ways out that need no engine."""
