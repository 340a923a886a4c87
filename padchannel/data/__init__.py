"""Find samples, decode them, augment them, and put them in batches."""
