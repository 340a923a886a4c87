"""Running on a device: finding it, sharing it, feeding it and making it fast."""
