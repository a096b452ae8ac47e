"""Find the pass of a runtime's graph optimizer that causes a failure, by disabling passes."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from goldrun.runtimes.catalog import RuntimeConfig


def has_optimizer_passes(runtime_config: RuntimeConfig) -> bool:
    """Return whether `runtime_config` applies optimizer passes that can be disabled."""
    return bool(runtime_config.plugin.list_optimizer_passes(runtime_config.settings))


def disable_passes(runtime_config: RuntimeConfig, passes: Sequence[str]) -> RuntimeConfig:
    """Return a copy of `runtime_config` with `passes` disabled."""
    return replace(
        runtime_config,
        settings=runtime_config.plugin.disable_optimizer_passes(runtime_config.settings, passes),
    )


def find_faulty_pass(
    runtime_config: RuntimeConfig, is_failing: Callable[[RuntimeConfig], bool]
) -> str | None:
    """Return the pass with which the failure appears when passes are enabled in order.

    An earlier pass may be a precondition of it, so that disabling that one would help too.
    """
    passes = runtime_config.plugin.list_optimizer_passes(runtime_config.settings)

    def is_failing_with_first(pass_count: int) -> bool:
        """Return whether the case fails with only the first `pass_count` passes enabled."""
        return is_failing(disable_passes(runtime_config, passes[pass_count:]))

    if not passes or is_failing_with_first(0):
        return None
    pass_count = bisect_left(range(len(passes)), True, lo=1, key=is_failing_with_first)
    return passes[pass_count - 1]


def format_pass_advice(runtime_config: RuntimeConfig, name: str) -> str:
    """Return a sentence that names the pass `name` and the settings that disable it."""
    settings = runtime_config.plugin.disable_optimizer_passes({}, [name])
    text = ", ".join(f"{key}: {value}" for key, value in settings.items()).replace("'", "")
    return f"{runtime_config.runtime}'s pass {name} causes the failure: `{text}` disables it."
