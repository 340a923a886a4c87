"""The layers, model conversion, geometry and cost."""
