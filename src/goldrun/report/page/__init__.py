"""The HTML report, `index.html`: a single file without external resources."""
