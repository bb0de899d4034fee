"""The caller's side of a job."""
