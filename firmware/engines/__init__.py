"""Engines and their arithmetic, written once. A family adds only its queueing rules and costs."""
