"""tilestream against its peers, on data made here. Run `python -m benchmarks --help`."""
