"""Determine which outputs of a model become its inputs on the next call."""

import re
from collections.abc import Mapping

from goldrun.base.errors import GoldrunError, suggest_name
from goldrun.graph.graph import Graph
from goldrun.graph.operator_spec import Function, OperandRole
from goldrun.tensors.ports import Port

INPUT_WORDS = {"in", "input", "past", "prev", "previous", "old", "init", "initial"}
OUTPUT_WORDS = {"out", "output", "present", "next", "new", "updated", "final"}
STATE_WORD_PATTERN = re.compile(r"past|prev|state|cache|mem|^(h|c|hx|cx|hidden|cell|kv)$")
LAYOUT_FUNCTIONS = (
    Function.IDENTITY, Function.RESHAPE, Function.SQUEEZE, Function.UNSQUEEZE, Function.TRANSPOSE,
    Function.SLICE, Function.GATHER, Function.SPLIT,
)  # fmt: skip


def infer_feedback(graph: Graph) -> dict[str, str]:
    """Map each state input to the output that holds its next value, where that is unambiguous.

    The two have the same name except for words like "past", or belong to one recurrent node.
    """
    outputs_by_stem: dict[tuple[str, ...], list[Port]] = {}
    for port in graph.outputs:
        outputs_by_stem.setdefault(_get_stem(port.name, OUTPUT_WORDS), []).append(port)
    feedback = {}
    for port in graph.inputs:
        candidates = []
        if any(map(STATE_WORD_PATTERN.search, _split_words(port.name))):
            candidates = outputs_by_stem.get(_get_stem(port.name, INPUT_WORDS), [])
        candidates = candidates or _find_final_states(graph, port.name)
        matches = [output for output in candidates if _is_compatible(port, output)]
        if len(matches) == 1:
            feedback[port.name] = matches[0].name
    return feedback


def resolve_feedback_patterns(graph: Graph, patterns: Mapping[str, str]) -> dict[str, str]:
    """Map input names to output names; an output's `*` expands to what the input's `*` matched."""
    inputs = [port.name for port in graph.inputs]
    outputs = [port.name for port in graph.outputs]
    feedback = {}
    for pattern, output_pattern in patterns.items():
        regex = re.compile("(.*)".join(map(re.escape, pattern.split("*"))))
        if not (matches := list(filter(None, map(regex.fullmatch, inputs)))):
            hint = suggest_name(pattern, inputs)
            raise GoldrunError(f"feedback: '{pattern}' matches no input. {hint}")
        for match in matches:
            output = output_pattern
            for group in match.groups():
                output = output.replace("*", group, 1)
            if output not in outputs:
                hint = suggest_name(output, outputs)
                raise GoldrunError(f"feedback: there is no output '{output}'. {hint}")
            feedback[match[0]] = output
    return feedback


def _split_words(name: str) -> list[str]:
    """Split `name` into lowercase words and numbers, at punctuation and camelCase."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[a-z]+|[0-9]+", spaced_name)


def _get_stem(name: str, ignored_words: set[str]) -> tuple[str, ...]:
    """Return the words of `name` that a state's input and output share, as "h" of h0 and hn."""
    name = re.sub(r"(?<=past|sent)_key_values?(?=[._][0-9])|:0$", "", name)
    name = re.sub(r"^(h|c|state)_?[0nN]$", r"\1", name)
    return tuple(word for word in _split_words(name) if word not in ignored_words)


def _is_compatible(input_port: Port, output_port: Port) -> bool:
    """Return whether both ports are tensors of one dtype whose shapes may be equal."""
    if input_port.dtype != output_port.dtype or input_port.containers or output_port.containers:
        return False
    if input_port.shape is None or output_port.shape is None:
        return True
    return len(input_port.shape) == len(output_port.shape) and all(
        input_dim == output_dim or isinstance(input_dim, str) or isinstance(output_dim, str)
        for input_dim, output_dim in zip(input_port.shape, output_port.shape, strict=True)
    )


def _find_final_states(graph: Graph, name: str) -> list[Port]:
    """Return the outputs that hold the final state of a node whose initial state is `name`."""
    states = []
    for tensor in _follow_layout_changes(graph, [name]):
        for node, index in graph.consumers.get(tensor, []):
            operand = node.spec.get_operand(index)
            if operand.role is OperandRole.INITIAL_STATE:
                states += node.outputs[operand.related_index : operand.related_index + 1]
    state_names = _follow_layout_changes(graph, list(filter(None, states)))
    return [port for port in graph.outputs if port.name in state_names]


def _follow_layout_changes(graph: Graph, names: list[str]) -> list[str]:
    """Extend `names` with the tensors that hold their values in another layout, and return it."""
    for name in names:
        for node, index in graph.consumers.get(name, []):
            if node.matches(Function.CONCAT) or (node.matches(*LAYOUT_FUNCTIONS) and index == 0):
                names += [output for output in node.outputs if output not in names]
    return names
