"""The cases, one module for each subject. Adding a file adds its cases; `_name.py` holds helpers."""
