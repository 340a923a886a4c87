"""One scanner for each way of storing images. Each fills the same index."""
