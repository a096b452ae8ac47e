"""The golden store in a local directory, made crash-safe by a journal and by leases."""
