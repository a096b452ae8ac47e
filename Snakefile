include: "workflow/Snakefile"


# Snakemake ignores the default target of an included file, and would run nothing and succeed.
rule all:
    default_target: True
    input:
        rules.check.input,
