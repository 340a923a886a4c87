"""From results to a report: read runs, group them, test the differences, draw."""
