"""Fusion on Hexagon, where tasks share one producer, one HMX queue and one VTCM (CTX-2)."""
