"""Long-running accuracy studies: `python -m benchmarks.studies.NAME`."""
