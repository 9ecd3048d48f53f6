"""One small driver for each ABI, on top of the DRM core."""
