"""The command-line interface. Each subcommand imports its implementation lazily."""
