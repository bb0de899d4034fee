"""Each module here is a suite: its `cells(bench)` yields races and figures, and does no work."""
