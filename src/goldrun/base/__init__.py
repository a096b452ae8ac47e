"""Utilities that do not depend on models: errors, files, hashes, text and host information."""
