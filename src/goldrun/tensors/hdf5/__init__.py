"""Reads and writes tensor files in Samsung ONE's layout: `/value/<i>`, with names on `/name`."""

HDF5_SUFFIXES = (".h5", ".hdf5")
