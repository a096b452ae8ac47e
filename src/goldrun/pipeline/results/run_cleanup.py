"""Deleting what a run wrote to its directory in `results/work`, and no other file."""

import os
import re
from contextlib import suppress
from pathlib import Path

from goldrun.base.host import ID_PATTERN
from goldrun.pipeline.results.directories import RunDirectory

# Paths relative to the run's directory, in addition to the attributes of `RunDirectory`.
# A directory's path ends with a slash.
GENERATED_PATH = re.compile(
    rf"""
      (shards|verdicts)/([^/]+/(\d+\.msgpack)?)?
    | (dump-lists|recorded)/([^/]+/(\d+\.json)?)?
    | explained/([^/]+/(\d+\.done)?)?
    | logs/(snakemake|(run|compare|explain|record)-[^/]+-\d+)\.log
    | time-outs/([0-9a-f]{{16}}/)?((model|device)\.[^/]+\.{ID_PATTERN})?
    | goldens/[^/]+/(manifest\.json|[^/]+/((input|expected|layers)\.h5)?)?
    # Temporary files, which remain only if a job was killed.
    | goldens/\.goldrun/.*
    | noise/goldrun-noise-\w{{8}}/.*
    | outputs-\w{{8}}
    | (.*/)?\.[0-9a-f]{{12}}\.partial
    """,
    re.VERBOSE,
)


def remove_run_files(run: RunDirectory, directory: Path | None = None) -> None:
    """Delete the generated files in `directory`, which defaults to the whole of `run`.

    A generated directory is deleted only if that leaves it empty.
    """
    fixed_paths = set(vars(run).values())

    def is_generated(path: Path, suffix: str = "") -> bool:
        """Return whether `path` with `suffix` appended is a path that a run creates."""
        relative_path = str(path).removeprefix(f"{run.root}{os.sep}") + suffix
        return path in fixed_paths or bool(GENERATED_PATH.fullmatch(relative_path))

    for parent, _, file_names in (directory or run.root).walk(top_down=False):
        for path in filter(is_generated, map(parent.joinpath, file_names)):
            with suppress(OSError):
                path.unlink()
        if is_generated(parent, "/"):
            with suppress(OSError):
                parent.rmdir()
