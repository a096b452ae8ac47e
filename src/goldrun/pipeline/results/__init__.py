"""The results directory: its layout, the records that jobs write there, and their reuse."""
