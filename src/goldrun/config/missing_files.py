"""Deferred errors for missing files. Only a selected model requires its files."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from goldrun.config.project import ConfigError, Model


@dataclass
class MissingFiles:
    """Collects error messages until the model names, and so the selection, are known."""

    # Each message, with the name of the model that needs the file.
    model_errors: list[tuple[str, str]] = field(default_factory=list)
    # Of globs and directories, whose models have no known names.
    entry_errors: list[str] = field(default_factory=list)

    def raise_if_selected(self, models: list[Model], selection: tuple[str, ...]) -> None:
        """Raise ConfigError if a model that `selection` could match has a missing file.

        `selection` holds names, globs of names, or paths. If empty, it matches every model.
        """
        identifiers = {text for model in models for text in (model.name, model.path)}
        globs = [pattern for pattern in selection or ("*",) if pattern not in identifiers]
        if self.entry_errors and globs:
            raise ConfigError(self.entry_errors[0])
        selected_names = {
            model.parent_name or model.name
            for model in models
            if model.name in selection
            or model.path in selection
            or any(fnmatchcase(model.name, pattern) for pattern in globs)
        }
        for name, message in self.model_errors:
            if name in selected_names or not selection:
                raise ConfigError(message)
