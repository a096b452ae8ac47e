"""The directories of a local store."""

from pathlib import Path


class Layout:
    """Names the private directories beside MODEL/manifest.json and MODEL/CASE/FILE in `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.private = root / ".goldrun"
        self.staging = self.private / "staging"  # one directory per open transaction
        self.pending = self.private / "pending"  # a committed change, until it is applied
        self.replaced = self.private / "replaced"  # applied changes that can be undone
