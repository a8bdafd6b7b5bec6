"""Sweeps over the rows as Dask graphs, within a memory budget, on threads or a cluster."""
