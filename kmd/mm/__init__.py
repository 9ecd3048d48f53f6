"""Memory: buffer objects, their sharing and reservations, and GPU address spaces."""
