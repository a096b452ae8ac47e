"""The stages of a run: plan, record, collect results, explain, and split."""
