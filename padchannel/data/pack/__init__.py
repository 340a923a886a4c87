"""The pack format: tiled records, and writing them."""
