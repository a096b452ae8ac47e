"""The golden store: its interface, its manifests, and one directory for each backend."""
