"""The schema of `manifest.json`, which lists a model's goldens and their provenance."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from goldrun import __version__
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.hashes import compute_digest
from goldrun.base.host import CpuInfo, get_timestamp
from goldrun.base.names import validate_name
from goldrun.base.text import get_natural_sort_key
from goldrun.comparison.tolerance import Policy
from goldrun.storage.edge_case_spec import EdgeCase
from goldrun.storage.input_spec import InputSpec

FORMAT = 2
MANIFEST = "manifest.json"
INPUT, EXPECTED, LAYERS = "input.h5", "expected.h5", "layers.h5"
MAX_MANIFEST_BYTES = 1 << 30
EMPTY_CHECKSUM = "00000000"

Action = Literal["record", "import", "approve", "replace", "prune", "undo"]


class NewerFormatError(GoldrunError):
    pass


class Recording(Struct, frozen=True, omit_defaults=True):
    """Describes the model, runtime and host with which a group of cases was recorded."""

    why: str
    model_path: str
    model_sha256: str
    goldrun: str
    target: str = ""  # if not the reference
    variant_sha256: str = ""
    runtime: str = ""
    about: dict[str, str] = {}  # runtime metadata, as the runtime reports it
    settings: dict[str, Any] = {}
    threads: int | None = None
    build: str | None = None
    cpu: CpuInfo | None = None
    when: str = msgspec.field(default_factory=get_timestamp)
    seconds: float | None = None  # duration of one case
    sources: dict[str, str] = {}  # of a Python reference: the hash of each of its parts
    opened: dict[str, str] = {}  # the hashes of the other files that it read
    operators: str = ""  # each with its dtype, so that a check need not read the graph
    unreached: list[str] = []  # uncovered: state, if the reference could not run several calls
    numpy: str = ""  # the version whose random streams generated the inputs

    def parse_operators(self) -> tuple[tuple[str, str], ...]:
        """Return `operators` as (operator, dtype) pairs."""
        parts = (entry.rpartition(" ") for entry in self.operators.split("; ") if entry)
        return tuple((op, dtype) for op, _, dtype in parts)

    def compute_id(self) -> str:
        """Return a hash of all fields except the timestamp and the duration."""
        return compute_digest(msgspec.structs.replace(self, when="", seconds=None))[:12]


class Golden(Struct, frozen=True, omit_defaults=True, gc=False):
    input: str  # the SHA-256 of each file
    expected: str
    layers: str = ""
    recording: str = ""
    seed: int | None = None
    edge: EdgeCase | None = None
    recipe: str = ""
    settings: str = ""  # hash of the config's input settings
    calls: int = 1
    variables: bool = False  # its calls share state that only the runtime can keep
    filled: str = ""  # for a named case that omits inputs: the settings hash of the generated ones
    imported: bool = False
    checksums: dict[str, str] = {}  # by output, to detect input-independent outputs
    constant: list[str] = []

    @property
    def is_extreme(self) -> bool:
        """Return whether this edge case's values exceed a narrow dtype or a manual tolerance."""
        return bool(self.edge and self.edge.extreme)

    def get_file_hashes(self) -> dict[str, str]:
        """Return the SHA-256 of each stored file, by file name."""
        hashes = {INPUT: self.input, EXPECTED: self.expected}
        if self.layers:
            hashes[LAYERS] = self.layers
        return hashes


class Change(Struct, frozen=True, omit_defaults=True):
    id: str
    action: Action
    who: str
    when: str
    reason: str
    undoes: str = ""
    cases: list[str] = []


class EdgeCaseList(Struct, frozen=True, omit_defaults=True):
    """Stores the result of a model's edge case search, so that planning reads no graph."""

    settings: str  # as in Golden.settings
    names: list[str]  # in execution order, including those that the config excludes
    dropped: dict[str, str] = {}  # the reason, by edge case name
    unreached: list[str] = []  # the branches and signatures that no case covers


class Manifest(Struct):
    format: int
    cases: dict[str, Golden]
    recordings: dict[str, Recording] = {}
    recipes: dict[str, InputSpec] = {}
    log: list[Change] = []
    edges: EdgeCaseList | None = None  # None until the first edge case search

    def encode(self) -> bytes:
        """Serialize to JSON in a stable order, without unreferenced recordings or input specs."""
        cases = dict(
            sorted(self.cases.items(), key=lambda item: (get_natural_sort_key(item[0]), item[0]))
        )
        recording_ids = {case.recording for case in cases.values()} & self.recordings.keys()
        input_spec_ids = {case.recipe for case in cases.values()} & self.recipes.keys()
        normalized = Manifest(
            FORMAT,
            cases,
            {key: self.recordings[key] for key in sorted(recording_ids)},
            {key: self.recipes[key] for key in sorted(input_spec_ids)},
            self.log,
            self.edges,
        )
        return msgspec.json.format(msgspec.json.encode(normalized), indent=1) + b"\n"

    def find_input_independent_outputs(self) -> dict[str, str]:
        """Return the outputs that could hide a defect by ignoring the inputs, with the reason."""
        cases = list(self.cases.values())
        if not cases:
            return {}
        reasons = {}
        inputs_differ = any(case.input != cases[0].input for case in cases)
        for name, checksum in cases[0].checksums.items():
            if all(name in case.constant for case in cases):
                reasons[name] = "is constant"
            elif inputs_differ and all(case.checksums.get(name) == checksum for case in cases):
                reasons[name] = "is the same for every case"
        return reasons

    def find_empty_outputs(self, policy: Policy, seeds: Iterable[int]) -> list[str]:
        """Return the outputs that are empty for all recorded `seeds`, if `policy` forbids that."""
        empty: list[str] | None = None
        for seed in seeds:
            if golden := self.cases.get(f"seed-{seed}"):
                names = golden.checksums if empty is None else empty
                empty = [name for name in names if golden.checksums.get(name) == EMPTY_CHECKSUM]
                if not empty:
                    break
        return list(filter(policy.requires_nonempty, empty or ()))


def format_empty_output_error(output: str) -> str:
    """Return the message that `output` is empty for every seed, with how to fix it."""
    return (
        f"the output '{output}' is empty for every seed, so it tests nothing. Give inputs that "
        f"fill it, or allow it with `outputs: {{{output!r}: {{allow_empty: true}}}}`"
    )


class _Version(Struct):
    format: int


_DECODER, _VERSION_DECODER = msgspec.json.Decoder(Manifest), msgspec.json.Decoder(_Version)


def create_empty_manifest() -> Manifest:
    """Return a manifest in the current format version, with no cases."""
    return Manifest(FORMAT, {})


def read_manifest(path: Path) -> Manifest:
    """Read and validate the manifest at `path`. A missing file yields an empty manifest."""
    try:
        with path.open("rb") as file:
            content = file.read() if path.stat().st_size <= MAX_MANIFEST_BYTES else b""
        if (version := _VERSION_DECODER.decode(content).format) > FORMAT:
            raise NewerFormatError(
                f"{path} has format {version}, and goldrun {__version__} reads up to format "
                f"{FORMAT}. Upgrade goldrun"
            )
        manifest = _DECODER.decode(content)
        for name in manifest.cases:
            if validate_name(name, "case") == MANIFEST:
                raise GoldrunError(f"a case is named {MANIFEST}")
    except FileNotFoundError:
        return create_empty_manifest()
    except NewerFormatError:
        raise
    except (OSError, msgspec.DecodeError, GoldrunError) as error:
        cause = error if isinstance(error, msgspec.DecodeError) else describe_error(error)
        raise GoldrunError(
            f"{path} is damaged ({cause}). Restore it from version control or a backup"
        ) from error
    return manifest
