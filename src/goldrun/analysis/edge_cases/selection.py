"""Select the edge cases that apply to a model, in order of priority."""

from msgspec.structs import replace

from goldrun.analysis.edge_cases.candidate import EdgeCaseCandidate
from goldrun.analysis.edge_cases.floats import FloatEdgeCases
from goldrun.analysis.edge_cases.integers import propose_integer_cases
from goldrun.analysis.edge_cases.roles import propose_branch_cases, propose_role_cases
from goldrun.analysis.edge_cases.sizes import SizeEdgeCases
from goldrun.analysis.inputs.infer import InputAnalysis


def select_edge_cases(analysis: InputAnalysis, seeds: tuple[int, ...]) -> list[EdgeCaseCandidate]:
    """Return all applicable candidates in priority order, merging those of equal name."""
    candidates: dict[str, EdgeCaseCandidate] = {}
    for candidate in (
        *propose_branch_cases(analysis, seeds),
        *SizeEdgeCases(analysis).propose_cases(),
        *propose_role_cases(analysis),
        *FloatEdgeCases(analysis).propose_cases(),
        *propose_integer_cases(analysis),
    ):
        existing = candidates.setdefault(candidate.name, candidate)
        if existing is not candidate:  # merge with the same edge case of another input
            first = existing.variants[0]
            existing.variants[0] = replace(first, draws=first.draws + candidate.variants[0].draws)
    return list(candidates.values())
