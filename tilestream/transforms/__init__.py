"""The steps behind a dataset's views."""
