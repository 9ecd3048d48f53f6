"""The cases, a module for each subject. Adding a file adds its cases; `_name.py` has helpers."""
