"""One file for each pass. `pipeline.py`, a level up, puts them in order."""
