"""Where a format's bytes are, and how they become frames."""
