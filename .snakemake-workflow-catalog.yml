usage:
  mandatory-flags:
    desc: Install goldrun beside Snakemake first. The target `record` writes the goldens.
    flags: ""
  software-stack-deployment:
    conda: false  # the Snakefile imports goldrun, so no rule's environment can provide it
  report: true
