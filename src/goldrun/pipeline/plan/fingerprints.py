"""Cache keys for the code, builds, models and hosts that a result depends on."""

import functools
import os
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from goldrun.base.code_keys import SourceIndex
from goldrun.base.errors import GoldrunError, describe_error
from goldrun.base.hashes import FileCache, compute_digest
from goldrun.base.host import get_cpu_info
from goldrun.config.project import ConfigError, Model, Target
from goldrun.graph.formats import ModelFile, identify_model
from goldrun.pipeline.results.dependencies import make_relative
from goldrun.runtimes.builds import Build, Fingerprint, FingerprintError, identify_build
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.environments import EnvironmentBuildError, needs_building, provide_python
from goldrun.runtimes.runnable import Runnable

LIBRARIES = ("numpy", "h5py", "ml_dtypes")
# A worker imports its runtime by name, so no import statement leads to those modules.
COMMON_MODULES = ("goldrun.jobs.__main__", "goldrun.runtimes")
SIZE_RESOURCES = {"mem_mb", "mem_mb_per_cpu", "disk_mb", "runtime", "threads"}


class Fingerprints:
    def __init__(self, cache: FileCache, remote: bool = False, dry_run: bool = False) -> None:
        self.cache, self.is_remote, self._dry_run = cache, remote, dry_run
        self._builds: dict[str, Build | GoldrunError] = {}
        self._files: dict[str, ModelFile] = {}
        self._sources = SourceIndex(cache)

    @functools.cached_property
    def compare_code_key(self) -> str:
        """Return a key of the code and the libraries that a verdict depends on."""
        return compute_digest(hash_compare_modules(self._sources), self._library_versions)

    @functools.cached_property
    def _library_versions(self) -> list[str]:
        """Return the installed version of each package in `LIBRARIES`."""
        # Not their files' times, which change whenever uv links them into another environment.
        return list(map(version, LIBRARIES))

    def identify_build(
        self, runtime_config: RuntimeConfig, fingerprint: Fingerprint | None
    ) -> Build:
        """Return the build of `runtime_config` on this host. Errors are cached too."""
        key = compute_digest(runtime_config, fingerprint)
        if key not in self._builds:
            try:
                self._builds[key] = identify_build(runtime_config, fingerprint, self.cache)
            except GoldrunError as error:
                self._builds[key] = error
        if isinstance(outcome := self._builds[key], GoldrunError):
            raise outcome
        return outcome

    def resolve_build(self, runtime_config: RuntimeConfig, target: Target) -> Build:
        """Return the build that a local job will run, or one with no key if that is unknown."""
        if self._dry_run and (
            needs_building(runtime_config) or _needs_conda_build(runtime_config, target)
        ):
            return Build(None)
        if self.is_remote:
            with suppress(EnvironmentBuildError):  # then each job tries, and reports the reason
                provide_python(
                    runtime_config
                )  # nodes often share the cache, and reach no package index
            return Build(None)
        try:
            return self.identify_build(runtime_config, target.fingerprint)
        except FingerprintError, EnvironmentBuildError:
            raise  # an offline board fails only its own rows
        except GoldrunError as error:
            key = f"targets.{target.name}" if target.name else "reference"
            raise ConfigError(f"{key}: {error}") from error

    def compute_run_key(
        self, setup_key: str, runtime_config: RuntimeConfig, build_key: str | None
    ) -> str:
        """Return a key of what a dump on this host depends on, besides its input and libraries.

        It is empty if the dump may never be reused.
        """
        if build_key is None:
            return ""
        return compute_digest(
            setup_key, build_key, self._host_key, make_relative(provide_python(runtime_config))
        )

    @functools.cached_property
    def _host_key(self) -> str:
        """Return a digest of the run code, library versions, CPU and Slurm partition."""
        code = hash_run_modules(self._sources), self._library_versions
        return compute_digest(code, get_cpu_info(), os.environ.get("SLURM_JOB_PARTITION"))

    def get_placement_key(self, model: Model, target: Target) -> str:
        """Return a key of the resources that decide which nodes may run the pair."""
        resources = target.resources | model.resources
        return compute_digest({key: resources[key] for key in resources.keys() - SIZE_RESOURCES})

    def get_runnable(self, model: Model, target: Target) -> Runnable:
        """Return the hashed model file that `target` runs, with its variant and timeout."""
        path = model.get_path(target)
        if path not in self._files:
            try:
                self._files[path] = identify_model(Path(path), self.cache)
            except OSError as error:
                raise GoldrunError(f"cannot read {describe_error(error)}") from error
        variant = model.variants.get(target.name)
        if variant:
            variant = replace(variant, tolerance=None)  # no dump depends on the tolerance
        return Runnable(self._files[path], model.path, model.timeout, variant, model.signature)

    def compute_setup_key(self, model: Model, target: Target) -> str:
        """Return a key of the model's bytes and the target's settings."""
        runnable, original = (
            self.get_runnable(model, target),
            self.get_runnable(model, model.reference),
        )
        runtime_config = model.get_runtime_config(target)
        # A program or a function is given the model's path, and may find other files by it.
        path = runnable.file.path if runtime_config and runtime_config.plugin.runs_user_code else ""
        companion_files = (
            runtime_config.plugin.list_companion_files(Path(runnable.file.path))
            if runtime_config
            else []
        )
        hashes = (
            runnable.file.sha256,
            original.file.sha256,
            *map(self.cache.get_hash, companion_files),
        )
        return compute_digest(hashes, path, runnable.variant, runnable.signature, runtime_config)


def hash_run_modules(sources: SourceIndex) -> dict[str, str]:
    """Return the hash of each module that a dump depends on.

    A run job compares only repeats, whose dumps `ResultCache` ties to the compare key.
    """
    return sources.hash_modules(("goldrun.jobs.run", *COMMON_MODULES), "goldrun.comparison")


def hash_compare_modules(sources: SourceIndex) -> dict[str, str]:
    """Return the hash of each module that a verdict depends on. A worker simulates the noise."""
    return sources.hash_modules(("goldrun.jobs.compare", *COMMON_MODULES))


def _needs_conda_build(runtime_config: RuntimeConfig, target: Target) -> bool:
    """Return whether `target` uses a conda environment whose Python does not exist yet."""
    return bool(target.conda) and not Path(runtime_config.python).exists()
