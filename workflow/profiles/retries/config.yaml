# The `goldrun` command puts this before any other profile, which may set another number.
retries: 2
