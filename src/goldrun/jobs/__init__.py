"""One entry point for each rule of the workflow."""

# Set for jobs on the main process's host, which exit when the run ends. A manual replay lacks it.
LOCAL_JOB_VARIABLE = "GOLDRUN_LOCAL_JOB"
