"""Run planning: which cached results are valid, which cases must run, and their shards."""
