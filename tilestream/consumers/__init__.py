"""What tiles are streamed into: reductions, writers and the user's own code."""
