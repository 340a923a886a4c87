"""The run folder, the only record of a run: its format, writing and reading."""
