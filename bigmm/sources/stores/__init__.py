"""Formats that hold arrays: NumPy's files, HDF5 and Zarr."""
