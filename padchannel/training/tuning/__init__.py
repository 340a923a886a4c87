"""Finding the fastest form of the step that gives the right result on this machine."""
