"""The outputs of a check: tables, the HTML page, summaries, history and notifications."""
