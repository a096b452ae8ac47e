"""Writes `repro.py`, a reproducer for bug reports that needs only the runtime and numpy."""

import re
from pathlib import Path
from typing import TypeGuard

import numpy as np

from goldrun import TELEMETRY_OPT_OUTS
from goldrun.analysis.localization.explanation import SCRIPT_DATA_FILE_NAME, SCRIPT_FILE_NAME
from goldrun.comparison.verdict import Verdict
from goldrun.runtimes.catalog import RuntimeConfig
from goldrun.runtimes.redaction import EnvironmentLookup, is_secret, replace_secrets
from goldrun.tensors.dtypes import DTYPES
from goldrun.tensors.values import Tensor, Value

SCRIPT_TEMPLATE = """{header}
import os
from pathlib import Path

os.environ.update({environment!r})

import numpy as np
{imports}

here = Path(__file__).parent
model, data = str(here / {model!r}), np.load(here / {data!r})
inputs = {{name: data[f"arr_{{index}}"] for index, name in enumerate({names!r})}}

{run}

expected = data["expected"]
print("expected", expected.dtype, expected.shape, "got", got.dtype, got.shape)
assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
np.testing.assert_allclose(got, expected, rtol=0, atol={atol:.2g})
"""
# These take effect only when a process starts, so a script cannot set them for itself.
STARTUP_VARIABLE_PREFIXES = ("LD_", "PYTHON")


def write_script(
    model_path: Path,
    runtime_config: RuntimeConfig,
    inputs: list[Value],
    expected: Value,
    verdict: Verdict,
    privacy_notice: str,
) -> bool:
    """Write the script and its data next to `model_path`, and return whether that was possible.

    It is not if numpy lacks a dtype, or if the script would not run the model as the target does.
    """
    values = [*inputs, expected]
    plugin = runtime_config.plugin
    arrays = [value.array for value in values if _is_native_numeric(value)]
    if len(arrays) < len(values) or runtime_config.settings.keys() - plugin.reproducer_keys:
        return False
    environment = {
        name: value
        for name, value in runtime_config.env.items()
        if not (
            is_secret(name, value)
            or "{device}" in value
            or name.startswith(STARTUP_VARIABLE_PREFIXES)
        )
    }
    comments = [privacy_notice]
    comments += [
        f"Set {name!r} as in the target's `env`."
        for name in runtime_config.env
        if name not in environment
    ]
    lookups: dict[tuple[str, str], EnvironmentLookup] = {}

    def create_lookup(name: str, value: str) -> EnvironmentLookup:
        """Return an environment variable lookup that replaces the secret option `name`."""
        if (name, value) not in lookups:
            variable = "REPRO_" + re.sub("[^A-Z0-9]", "_", name.upper())
            if EnvironmentLookup(variable) in lookups.values():
                variable += f"_{len(lookups) + 1}"
            lookups[name, value] = EnvironmentLookup(variable)
            comments.append(f"Set {variable!r} to the value of the target's option {name!r}.")
        return lookups[name, value]

    settings = replace_secrets(runtime_config.settings, create_lookup)
    if (rendered := plugin.render_reproducer(settings, runtime_config.threads)) is None:
        return False
    imports, lines = rendered
    np.savez(model_path.with_name(SCRIPT_DATA_FILE_NAME), *arrays[:-1], expected=arrays[-1])
    max_error = verdict.max_abs if verdict.max_abs and np.isfinite(verdict.max_abs) else 0
    text = SCRIPT_TEMPLATE.format(
        header="\n".join(f"# {comment}" for comment in comments),
        environment=environment | TELEMETRY_OPT_OUTS,
        imports=imports,
        model=model_path.name,
        data=SCRIPT_DATA_FILE_NAME,
        names=[value.name for value in inputs],
        run="\n".join(lines),
        atol=max_error / 4 or 1e-4,
    )
    model_path.with_name(SCRIPT_FILE_NAME).write_text(text, encoding="utf-8")
    return True


def _is_native_numeric(value: Value) -> TypeGuard[Tensor]:
    """Return whether `value` is a non-string tensor whose dtype is built into numpy."""
    return isinstance(value, Tensor) and DTYPES[value.dtype].native and value.dtype != "string"
