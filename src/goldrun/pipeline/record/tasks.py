"""The specifications and results of record jobs. This module must not import numpy."""

from typing import Literal

from msgspec import Struct, field

from goldrun.comparison.tolerance import Policy
from goldrun.config.project import Model, RunOptions
from goldrun.config.request import Request
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.runnable import Runnable
from goldrun.storage.case_specs import CaseSpec
from goldrun.storage.input_spec import InputSpec
from goldrun.storage.store import Edit


class RecordedCase(Struct, frozen=True, omit_defaults=True, gc=False):
    """The outcome of a planned case (a `CaseSpec`). A record job returns a list of these."""

    model: str
    name: str = field(name="case")
    status: Literal["recorded", "restored", "confirmed", "stale", "error"]
    message: str = ""
    could_not_run: bool = False  # the cause is the config or the store, not the model
    edit: Edit | None = None  # until it is committed


class RecordTask(Struct, frozen=True, omit_defaults=True):
    """The cases to record for one model. One with a golden is regenerated from the manifest."""

    model: Model
    runnable: Runnable
    runtime_config: RuntimeConfig
    build: str | None
    policy: Policy
    cases: list[CaseSpec]
    input_specs: dict[str, InputSpec] = {}
    reserved_names: list[str] = []  # unavailable to new edge cases
    sources: dict[str, str] = {}  # like `Recording.sources`
    multi_call_trigger: str = ""  # the case whose job adds a stateful model's multi-call cases
    only_confirms: bool = False  # its cases have goldens, and the reference's sources changed

    def fail_cases(self, message: str, could_not_run: bool = False) -> list[RecordedCase]:
        """Return an error with `message` for each of the task's cases."""
        model = self.model.name
        return [
            RecordedCase(model, case.name, "error", message, could_not_run) for case in self.cases
        ]


class RecordShard(Struct, frozen=True):
    """The specification of one record job."""

    options: RunOptions
    in_place: bool  # else into the run's scratch store, to be compared with the real one
    tasks: list[RecordTask]


class RecordPlan(Struct, frozen=True):
    options: RunOptions
    request: Request
    jobs: list[str]
    planning_errors: list[RecordedCase]  # of models that could not be planned
    existing_case_count: int
    stale_models: list[str]
    models_without_cases: list[str]
