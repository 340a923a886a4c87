"""From weights and a test set to scores."""
