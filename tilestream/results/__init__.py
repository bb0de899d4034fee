"""Results with their axes: saved, converted and drawn."""
