"""Select edge cases from a graph's operators: sizes and values that often expose kernel bugs."""
