"""Creation of a check's comparator for commands that run outside the workflow."""

from goldrun.analysis.noise.comparator import Comparator
from goldrun.base.hashes import FileCache
from goldrun.config.project import Model, Project, Target
from goldrun.pipeline.plan.fingerprints import Fingerprints
from goldrun.storage.reading import StoredCases
from goldrun.storage.store import GoldenStore


def create_comparator(
    project: Project,
    store: GoldenStore,
    model: Model,
    target: Target,
    runtime_metadata: dict[str, str],
) -> Comparator:
    """Create the comparator for the outputs of a session that reported `runtime_metadata`."""
    fingerprints = Fingerprints(FileCache())
    return Comparator(
        project.build_policy(model, target),
        fingerprints.get_runnable(model, target),
        fingerprints.get_runnable(model, model.reference),
        model.get_runtime_config(model.reference),
        StoredCases(store, model.name),
        runtime_metadata=runtime_metadata,
    )
