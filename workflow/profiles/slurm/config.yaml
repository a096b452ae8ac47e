# Only what a site would not set itself. Add yours after it: --profile THIS --profile YOURS
executor: slurm
jobs: 100
scheduler: greedy
keep-going: true
retries: 2
latency-wait: 60
# With sacct, the plugin waits for ever on a cancelled job.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
