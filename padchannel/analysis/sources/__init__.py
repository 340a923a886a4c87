"""Readers that turn run folders, console logs and CSV files into runs."""
