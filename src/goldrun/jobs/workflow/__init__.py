"""The functions that the Snakefile calls, and the adapter to Snakemake."""
