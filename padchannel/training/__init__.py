"""Training and evaluating one run: the step, the loop, schedules and resuming."""
