"""Language models as graphs: their files, their layers, and generation. See docs/llm.md."""
