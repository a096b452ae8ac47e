"""Compare values under a tolerance and return verdicts, without side effects."""
