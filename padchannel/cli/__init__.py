"""Parsing and printing. Each command imports its heavy parts only when it runs."""
