"""Staging of a case's files as an edit of the store."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from goldrun.base.errors import GoldrunError
from goldrun.pipeline.record.quality import describe_golden
from goldrun.pipeline.record.reference import Reference
from goldrun.runtimes.calls import find_call_plan, select_call_values
from goldrun.storage.case_specs import CaseSpec
from goldrun.storage.manifest import EXPECTED, INPUT, LAYERS, Golden
from goldrun.storage.store import Edit, GoldenStore, Transaction
from goldrun.tensors.hdf5.read import read_values
from goldrun.tensors.hdf5.write import write_values
from goldrun.tensors.values import Value


@dataclass(frozen=True)
class Stager:
    """Stages cases in `transaction`. With `restoring`, an existing golden must be reproduced."""

    reference: Reference
    transaction: Transaction
    store: GoldenStore
    restoring: bool

    @property
    def model(self) -> str:
        """Return the name of the model whose cases are staged."""
        return self.reference.task.model.name

    def write_golden(self, case: CaseSpec, inputs: list[Value], outputs: list[Value]) -> Golden:
        """Stage `inputs` and `outputs`, and return their manifest entry."""
        outputs_by_name = {value.name: value for value in outputs}
        if case.golden and sorted(case.golden.checksums) == sorted(v.name for v in outputs):
            # Identical files need the same output order, which a runtime does not guarantee.
            outputs = [outputs_by_name[name] for name in case.golden.checksums]
        hashes = self._write_file(case, INPUT, inputs), self._write_file(case, EXPECTED, outputs)
        golden = describe_golden(*hashes, outputs)
        if plan := find_call_plan(inputs):
            golden = replace(golden, calls=plan.calls, variables=plan.has_variables)
        return replace(golden, seed=case.seed, edge=case.edge_case, settings=case.inputs_key)

    def read_outputs(self, case: CaseSpec) -> list[Value]:
        """Open the staged outputs of `case`, so that large ones need not stay in memory."""
        return read_values(self.transaction.stage_file(self.model, case.name, EXPECTED))

    def create_edit(self, case: CaseSpec, inputs: list[Value], golden: Golden) -> Edit:
        """Stage any intermediate tensors, and return the edit that adds or restores `golden`."""
        model, recorded = self.reference.task.model, case.golden
        adds_layers = (
            self.restoring and model.stores_intermediate_tensors and case.lacks_intermediate_tensors
        )
        if adds_layers or (recorded.layers if recorded else model.stores_intermediate_tensors):
            intermediates = self._capture_intermediates(inputs)
            golden = replace(golden, layers=self._write_file(case, LAYERS, intermediates))
        if not (recorded and self.restoring):
            return Edit(model.name, case.name, None, golden)
        self._restore_files(case.name, recorded, golden)
        if adds_layers and golden.expected != recorded.expected:
            raise GoldrunError(
                "layers cannot be added, since the reference no longer reproduces this golden. "
                "Record it again with `goldrun record --replace`"
            )
        restored = replace(recorded, layers=recorded.layers or golden.layers)
        return Edit(model.name, case.name, recorded, restored)

    def _write_file(self, case: CaseSpec, name: str, values: list[Value]) -> str:
        """Stage `values` as the file `name` of `case`, and return its SHA-256."""
        return write_values(self.transaction.stage_file(self.model, case.name, name), values)

    def _capture_intermediates(self, inputs: list[Value]) -> list[Value]:
        """Return the reference's intermediate tensors for the first call in `inputs`."""
        with self.reference.open_probe() as probe:
            tensors = probe.run(
                {v.name: v for v in select_call_values(inputs, 1)}, probe.list_intermediate_names()
            )
        return list(tensors.values())

    def _restore_files(self, case: str, recorded: Golden, regenerated: Golden) -> None:
        """Stage the stored files unchanged, and require each missing one to be reproduced."""
        for name, sha256 in recorded.get_file_hashes().items():
            if self.store.has_files(self.model, case, [name]):
                staged = self.transaction.stage_file(self.model, case, name)
                staged.unlink(missing_ok=True)  # `read_outputs` may still have it open
                self.store.copy_file(self.model, case, name, staged)
            elif regenerated.get_file_hashes()[name] != sha256:
                raise GoldrunError(
                    f"{self.store.format_location(self.model, case, name)} is missing, and the "
                    f"regenerated file has SHA-256 {regenerated.get_file_hashes()[name][:12]}, but "
                    "the "
                    f"manifest has {sha256[:12]}{self._describe_numpy_change(recorded)}. "
                    "`goldrun verify --regenerate` lists the differences. Restore the file "
                    "from a backup, or record it again with `goldrun record --replace`"
                )

    def _describe_numpy_change(self, golden: Golden) -> str:
        """Return a remark if another NumPy, whose random streams may differ, generated inputs."""
        recording = self.store.read_manifest(self.model).recordings.get(golden.recording)
        if not (golden.recipe and recording and recording.numpy not in ("", np.__version__)):
            return ""
        return f" (its inputs were generated with NumPy {recording.numpy}, now {np.__version__})"
