"""Hand-scheduled Hexagon kernels, with the tile pipelines of llama.cpp's backend."""
