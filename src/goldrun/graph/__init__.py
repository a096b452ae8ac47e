"""Model formats, their graphs, and subgraph extraction."""
