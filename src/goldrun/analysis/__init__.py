"""Format-neutral algorithms on a graph: inputs, edge cases, noise, localization, extraction."""
