"""The configuration of the `goldrun` logger, which is the parent of each module's logger."""

import logging


def configure_logging(verbose: bool = False) -> None:
    """Send goldrun's log records to stderr, including those at debug level if `verbose`."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("goldrun: %(message)s"))
    logger = logging.getLogger("goldrun")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
