"""Import and export of goldens in the layouts of other tools."""
