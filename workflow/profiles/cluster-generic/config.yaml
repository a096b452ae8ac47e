# For any scheduler: give --cluster-generic-submit-cmd, and the status and cancel commands too,
# without which a job that the scheduler kills is never noticed.
executor: cluster-generic
jobs: 100
scheduler: greedy
keep-going: true
retries: 2
latency-wait: 60
