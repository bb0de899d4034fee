"""A reader's use of a GPU. Only a reader that was given one imports this, and CuPy with it."""
