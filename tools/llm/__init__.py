"""What the `llm` workload needs beside the runtime: a reference, the check by it, and a report."""
