"""Tiles for languages that speak of elements: Triton's tensors of pointers, and TVM's loop nests.

A value there is a function of its lanes, the indices of an element. Integers are kept as formulas
for as long as possible, so that an address shows its strides, and a mask its extents. Only what has
to be a tile becomes one.
"""
