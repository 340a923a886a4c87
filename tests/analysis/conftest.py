# Imported once here, or else every report would import it anew in a process of its own.
import torch  # noqa: F401
