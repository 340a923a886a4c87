"""The tables of a report, from its statistics."""
