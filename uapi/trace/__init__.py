"""Trace events, one module for each layer that emits them, and the file format that stores them."""
