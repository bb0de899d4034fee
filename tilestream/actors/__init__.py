"""The processes of a job, and all that imports Ray."""
