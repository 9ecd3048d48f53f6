"""Trace analysis. `reader` turns a file into a `model.Run`, and the rest ask questions of that."""
