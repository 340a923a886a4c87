"""Finding samples: one scanner for each way of storing images, and the index that all fill."""
