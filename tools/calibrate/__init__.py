"""Holds the model's times to measured ones, and fits a profile to a user's own."""
