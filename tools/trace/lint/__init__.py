"""QNN's linting profile (QNN-6, QNN-7): measured from a trace, or read from a real report."""
