"""Localization of a check's failing case, and creation of its reproducer."""
