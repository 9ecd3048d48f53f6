"""The tile compiler: one kernel, written once, for every family. docs/compiler.md describes it."""
