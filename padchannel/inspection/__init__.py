"""Where a network's padding reaches, what it costs, and figures of both."""
