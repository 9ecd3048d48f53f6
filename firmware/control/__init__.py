"""The scalar control stream, which every family runs: decoding a buffer, and executing it."""
