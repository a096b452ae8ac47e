"""Assign a model's inputs to the parameters of a user's callable."""

import dis
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from goldrun.base.errors import GoldrunError
from goldrun.base.text import format_list

MAPPING_PARAMETERS = ("inputs", "feed", "feeds", "feed_dict")  # a sole one receives all inputs

Parameters = Mapping[str, Parameter]
Call = tuple[list[Any], dict[str, Any]]  # positional and keyword arguments


class MismatchError(GoldrunError):
    """Report that the callable's inputs or outputs do not match the model's."""


def get_parameters(function: Callable[..., Any]) -> Parameters | None:
    """Return the parameters of `function`, or None for compiled code that declares none."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None


def bind_arguments(inputs: dict[str, Any], parameters: Parameters | None) -> Call:
    """Assign `inputs` by name where parameters have their names, and the others in order."""
    if parameters is None:
        return list(inputs.values()), {}

    def list_names(*kinds: Any) -> list[str]:
        """Return the names of the parameters whose kind is one of `kinds`."""
        return [name for name, parameter in parameters.items() if parameter.kind in kinds]

    positional = list_names(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    keywords = list_names(Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    required = {name for name in positional if parameters[name].default is Parameter.empty}
    by_name = {name: value for name, value in inputs.items() if name in keywords}
    unmatched = [value for name, value in inputs.items() if name not in keywords]
    # Hugging Face's models accept any keyword, so at least one name must match a parameter.
    accepts_any_keyword = list_names(Parameter.VAR_KEYWORD) and (by_name or not positional)
    if required <= inputs.keys() and (accepts_any_keyword or not unmatched):
        return [], inputs
    if list(parameters) == positional[:1] and positional and positional[0] in MAPPING_PARAMETERS:
        return [inputs], {}
    unbound = [name for name in positional if name not in by_name][: len(unmatched)]
    if required <= {*by_name, *unbound}:
        if not by_name and (len(unbound) == len(unmatched) or list_names(Parameter.VAR_POSITIONAL)):
            return unmatched, {}
        if len(unbound) == len(unmatched):
            return [], by_name | dict(zip(unbound, unmatched, strict=True))
    raise MismatchError(
        f"the model has the inputs {format_list(inputs, 12)}, and the function's callable takes "
        f"{format_list(parameters, 12) or 'none'}. Give it the same names, or the same order"
    )


def find_extra_keywords(keywords: dict[str, Any], parameters: Parameters | None) -> list[str]:
    """Return the `keywords` that no parameter is named after, which go into `**kwargs`."""
    return [name for name in keywords if name not in (parameters or ())]


def ignores_extra_keywords(function: Any, parameters: Parameters) -> bool:
    """Return whether the code of `function` never refers to its `**kwargs` parameter."""
    code = getattr(inspect.unwrap(function), "__code__", None) or getattr(
        type(function).__call__, "__code__", None
    )
    if code is None or not code.co_flags & inspect.CO_VARKEYWORDS:
        return False
    name = list(parameters)[-1]
    operands = (instruction.argval for instruction in dis.get_instructions(code))
    return not any(name in item if isinstance(item, tuple) else name == item for item in operands)


def build_unused_error(names: list[str], parameters: Parameters) -> MismatchError:
    """Return the error for the inputs `names`, which the callable accepts and never reads."""
    return MismatchError(
        f"the function's callable never reads the inputs {format_list(names, 12)}: they go into "
        "its "
        f"**kwargs, so its outputs would not depend on them. Its parameters are "
        f"{format_list(parameters, 12)}. Wrap it in a module or function that passes them on"
    )
