"""The runtime for the Cloud AI 100."""
