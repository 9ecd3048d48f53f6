"""The runtime for the native driver: buffers, streams and events over its ioctls."""
