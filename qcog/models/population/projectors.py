"""Projectors as functions of free angles, such that declared pairs of questions commute.

A basis assignment gives each question an answer for each basis vector of its tensor factor, which
defines diagonal reference projectors D. Each clique of commuting questions then has a unitary U,
and P = U D U†. That unitary is its parent's times exp(Σ tⱼGⱼ), where the anti-Hermitian generators
Gⱼ commute with the projectors that the two cliques share. Leading axes of the angles are a batch.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import networkx as nx

from qcog.arrays import FloatArray, IndexArray
from qcog.errors import InputError
from qcog.models.population.matrices import Matrices, compute_adjoint

QuestionPairs = Sequence[tuple[str, str]]


class Clique(NamedTuple):
    """Questions with one eigenbasis: those `shared` with the clique `parent`, and `new` ones."""

    factor: int
    parent: int | None
    shared: tuple[str, ...]
    new: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class BasisAssignment:
    """For each question, the answer index (`labels`) of each basis vector of its tensor factor."""

    option_counts: dict[str, int]
    cliques: tuple[Clique, ...]
    factor_sizes: tuple[int, ...]
    labels: dict[str, tuple[int, ...]]

    @property
    def dimension(self) -> int:
        """The dimension of the product space."""
        return math.prod(self.factor_sizes)

    @cached_property
    def ranks(self) -> tuple[tuple[int, ...], ...]:
        """The rank of each joint answer of each clique. Equal ranks define equal models."""
        ranks = []
        for factor, _, shared_questions, new_questions in self.cliques:
            joint_answer_count = math.prod(
                self.option_counts[question] for question in shared_questions + new_questions
            )
            ranks.append(
                np.bincount(
                    self.get_joint_labels(shared_questions + new_questions, factor),
                    minlength=joint_answer_count,
                )
            )
        return tuple(tuple(clique_ranks.tolist()) for clique_ranks in ranks)

    @property
    def has_positive_ranks(self) -> bool:
        """Whether every joint answer of commuting questions has a basis vector."""
        return min(map(min, self.ranks)) > 0

    @property
    def imbalance(self) -> int:
        """0 if the ranks of each clique's joint answers differ by at most 1."""
        return sum(max(max(ranks) - min(ranks) - 1, 0) for ranks in self.ranks)

    def get_joint_labels(self, questions: Sequence[str], factor: int) -> IndexArray:
        """Return the flat index of the joint answer to `questions`, of shape (basis vector,)."""
        joint_labels = np.zeros(self.factor_sizes[factor], dtype=np.intp)
        for question in questions:
            joint_labels = joint_labels * self.option_counts[question] + self.labels[question]
        return joint_labels

    def iterate_neighbours(self) -> Iterator[BasisAssignment]:
        """Yield the assignments of distinct, positive ranks that differ from this in one label."""
        visited_ranks = {self.ranks}
        for question, labels in self.labels.items():
            for index, answer in product(range(len(labels)), range(self.option_counts[question])):
                new_labels = (*labels[:index], answer, *labels[index + 1 :])
                neighbour = replace(self, labels={**self.labels, question: new_labels})
                if neighbour.ranks not in visited_ranks and neighbour.has_positive_ranks:
                    visited_ranks.add(neighbour.ranks)
                    yield neighbour


def build_balanced_assignments(
    option_counts: Mapping[str, int], dimension: int, commute: QuestionPairs = ()
) -> list[BasisAssignment]:
    """Build the assignment with the most equal ranks for each factorization of `dimension`.

    The list is empty if `dimension` is too small for every joint answer to have a basis vector.

    >>> build_balanced_assignments({"A": 2, "B": 2}, 4, commute=[("A", "B")])[0].labels
    {'A': (0, 0, 1, 1), 'B': (0, 1, 0, 1)}
    """
    cliques, assignments = _build_clique_tree(tuple(option_counts), commute), []
    for factor_sizes in _iterate_factorizations(dimension, cliques[-1].factor + 1):
        assignment = BasisAssignment(dict(option_counts), cliques, factor_sizes, {})
        for clique in cliques:
            assignment = _assign_clique(assignment, clique)
        assignments.append(assignment)
    return [assignment for assignment in assignments if assignment.has_positive_ranks]


def _build_clique_tree(questions: Sequence[str], commute: QuestionPairs) -> tuple[Clique, ...]:
    """Return the maximal cliques of the compatibility graph, each after its parent.

    A non-chordal graph is split into the components of its complement, which commute with one
    another and have one tensor factor each.
    """
    if not commute:
        return tuple(Clique(0, None, (), (question,)) for question in questions)
    for pair in commute:
        if len(set(pair)) != 2 or not set(pair) <= set(questions):
            raise InputError(
                f"--commute takes two different questions out of {', '.join(questions)}, "
                f"found {','.join(pair)}."
            )
    graph = nx.empty_graph(len(questions))
    graph.add_edges_from(tuple(map(questions.index, pair)) for pair in commute)
    components = [graph] if nx.is_chordal(graph) else nx.connected_components(nx.complement(graph))
    cliques: list[Clique] = []
    for factor, nodes in enumerate(sorted(map(sorted, components))):
        if not nx.is_chordal(subgraph := graph.subgraph(nodes)):
            raise InputError(
                f"--commute must give a chordal graph, found a cycle without a chord among "
                f"{', '.join(questions[node] for node in nodes)}. Add a chord or remove a pair."
            )
        pending_cliques = [set(clique) for clique in sorted(map(sorted, nx.find_cliques(subgraph)))]
        tree: dict[int, set[int]] = {}
        while pending_cliques:
            # Prim's algorithm: a spanning tree of maximum overlap is a clique tree.
            edges = product(pending_cliques, tree or [-1])
            child, parent = max(edges, key=lambda edge: len(edge[0] & tree.get(edge[1], set())))
            shared_nodes = child & tree.get(parent, set())
            names = [
                tuple(questions[node] for node in sorted(node_set))
                for node_set in (shared_nodes, child - shared_nodes)
            ]
            tree[len(cliques)] = child
            cliques.append(Clique(factor, parent if shared_nodes else None, *names))
            pending_cliques.remove(child)
    return tuple(cliques)


def _assign_clique(assignment: BasisAssignment, clique: Clique) -> BasisAssignment:
    """Distribute the new joint answers evenly over the vectors of each shared joint answer."""
    shape = [assignment.option_counts[question] for question in clique.new]
    blocks = assignment.get_joint_labels(clique.shared, clique.factor)
    joint_labels = np.zeros_like(blocks)
    for block, block_size in zip(*np.unique_counts(blocks), strict=True):
        joint_labels[blocks == block] = np.sort(np.arange(block_size) % math.prod(shape))
    labels = (tuple(answers.tolist()) for answers in np.unravel_index(joint_labels, shape))
    new_labels = dict(zip(clique.new, labels, strict=True))
    return replace(assignment, labels=assignment.labels | new_labels)


def _iterate_factorizations(number: int, factor_count: int) -> Iterator[tuple[int, ...]]:
    """Yield each ordered product of `factor_count` integers above 1 that equals `number`."""
    if factor_count == 1:
        yield (number,)
        return
    for divisor in range(2, number):
        if number % divisor == 0:
            for factors in _iterate_factorizations(number // divisor, factor_count - 1):
                yield divisor, *factors


@dataclass(frozen=True)
class UnitaryBlock:
    """The unitary of one clique: its parent, its new questions, and its planes of rotation.

    `planes[j]` lists the pairs of basis vectors that generator j mixes: one pair in each copy of
    the tensor factor.
    """

    parent: int | None
    questions: tuple[str, ...]
    planes: tuple[tuple[tuple[int, int], ...], ...]


@dataclass(frozen=True, eq=False)
class ProjectorParameterization:
    """The reference projectors, (event, d, d), by question and answer, and their rotations.

    >>> (assignment,) = build_balanced_assignments({"A": 2, "B": 2}, 2)
    >>> parameterization = ProjectorParameterization.from_assignment(assignment, real=True)
    >>> parameterization.evaluate_projectors(np.array([np.pi / 4])).projectors[2].round(3)
    array([[ 0.5, -0.5],
           [-0.5,  0.5]])
    """

    questions: tuple[str, ...]
    option_counts: tuple[int, ...]
    reference_projectors: np.ndarray
    blocks: tuple[UnitaryBlock, ...] = ()

    @classmethod
    def from_assignment(
        cls, assignment: BasisAssignment, *, real: bool = False
    ) -> ProjectorParameterization:
        """Create free projectors with the ranks of `assignment`.

        The first unitary of each tensor factor is the identity, which fixes the gauge.
        """
        indices = np.arange(assignment.dimension).reshape(assignment.factor_sizes)
        diagonals, blocks, previous_factor = {}, [], None
        for factor, parent, shared_questions, new_questions in assignment.cliques:
            copies = np.moveaxis(indices, factor, 0).reshape(assignment.factor_sizes[factor], -1)
            for question in new_questions:
                diagonals[question] = np.empty(assignment.dimension)
                diagonals[question][copies] = np.array(assignment.labels[question])[:, None]
            shared_labels = assignment.get_joint_labels(shared_questions, factor)
            new_labels = assignment.get_joint_labels(new_questions, factor)
            # A rotation between two vectors with equal new labels would change no projector.
            is_free = (shared_labels[:, None] == shared_labels) & (new_labels[:, None] < new_labels)
            planes = [
                tuple(zip(copies[row].tolist(), copies[column].tolist(), strict=True))
                for row, column in np.argwhere(is_free & (factor == previous_factor))
            ]
            blocks.append(UnitaryBlock(parent, new_questions, tuple(planes)))
            previous_factor = factor
        option_counts, dtype = assignment.option_counts, float if real else complex
        matrices = [
            np.diag(diagonals[name] == answer)
            for name in option_counts
            for answer in range(option_counts[name])
        ]
        return cls(
            tuple(option_counts),
            tuple(option_counts.values()),
            np.array(matrices, dtype),
            tuple(blocks),
        )

    @classmethod
    def from_projectors(
        cls, projectors: Mapping[str, ArrayLike], *, real: bool = False
    ) -> ProjectorParameterization:
        """Create constant projectors from a stack of shape (answer, d, d) for each question."""
        stacks = [np.asarray(stack, dtype=complex) for stack in projectors.values()]
        matrices = np.concatenate(stacks)
        return cls(tuple(projectors), tuple(map(len, stacks)), matrices.real if real else matrices)

    @property
    def dimension(self) -> int:
        """The dimension d of the space."""
        return int(self.reference_projectors.shape[-1])

    @property
    def dtype(self) -> np.dtype[np.inexact]:
        """The type of the amplitudes."""
        return self.reference_projectors.dtype

    @property
    def real(self) -> bool:
        """Whether amplitudes are real."""
        return not np.iscomplexobj(self.reference_projectors)

    @cached_property
    def angle_count(self) -> int:
        """The number of angles."""
        return sum(map(len, self.generators))

    @cached_property
    def event_indices(self) -> dict[str, range]:
        """The indices of each question's projectors."""
        ends = np.cumsum(self.option_counts).tolist()
        return dict(zip(self.questions, starmap(range, pairwise([0, *ends])), strict=True))

    @cached_property
    def generators(self) -> tuple[Matrices, ...]:
        """For each block, its anti-Hermitian generators, of shape (angle, d, d)."""
        phases, stacks = (1,) if self.real else (1, 1j), []
        for block in self.blocks:
            shape = len(block.planes), len(phases), self.dimension, self.dimension
            upper_triangles = np.zeros(shape, dtype=self.dtype)
            for generator, pairs in zip(upper_triangles, block.planes, strict=True):
                for row, column in pairs:
                    generator[:, row, column] = phases
            stacks.append(
                (upper_triangles - compute_adjoint(upper_triangles)).reshape(-1, *shape[2:])
            )
        return tuple(stacks)

    @cached_property
    def block_incidence(self) -> FloatArray:
        """Shape (block, event): 1 where the event belongs to the block or to a descendant."""
        incidence = np.zeros((len(self.blocks), len(self.reference_projectors)))
        for index, block in reversed(list(enumerate(self.blocks))):
            incidence[index, self._get_block_events(block)] = 1
            if block.parent is not None:
                incidence[block.parent] += incidence[index]
        return incidence

    def get_event_index(self, question: str, answer: int) -> int:
        """Return the index of the projector of one answer to `question`."""
        return self.event_indices[question][answer]

    def split_by_question(self, projectors: Matrices) -> dict[str, Matrices]:
        """Split `projectors`, (..., event, d, d), into (..., answer, d, d) for each question."""
        return {name: projectors[..., events, :, :] for name, events in self.event_indices.items()}

    def fix_angles(self, angles: FloatArray) -> ProjectorParameterization:
        """Return the projectors at `angles`, of shape (angle,), as constants."""
        projectors = self.split_by_question(self.evaluate_projectors(angles).projectors)
        return self.from_projectors(projectors, real=self.real)

    def evaluate_projectors(self, angles: FloatArray) -> EvaluatedProjectors:
        """Compute the projectors at `angles`, of shape (..., angle)."""
        batch_shape = angles.shape[:-1]
        projectors = np.empty((*batch_shape, *self.reference_projectors.shape), self.dtype)
        projectors[...] = self.reference_projectors
        unitaries: dict[int | None, Matrices] = {}
        rotations, offset = {}, 0
        for index, (block, generators) in enumerate(zip(self.blocks, self.generators, strict=True)):
            if not (angle_count := len(generators)):
                continue
            exponent = angles[..., offset : offset + angle_count] @ generators.reshape(
                angle_count, -1
            )
            offset += angle_count
            phases, eigenvectors = np.linalg.eigh(
                -1j * exponent.reshape(batch_shape + generators[0].shape)
            )
            rotated_eigenvectors = (
                unitaries[block.parent] @ eigenvectors
                if block.parent in unitaries
                else eigenvectors
            )
            unitary = (rotated_eigenvectors * np.exp(1j * phases)[..., None, :]) @ compute_adjoint(
                eigenvectors
            )
            unitaries[index] = unitary.real if self.real else unitary
            events = self._get_block_events(block)
            references = self.reference_projectors[events]
            projectors[..., events, :, :] = _conjugate_stack(unitaries[index], references)
            rotations[index] = phases, eigenvectors, rotated_eigenvectors
        return EvaluatedProjectors(self, projectors, rotations)

    def _get_block_events(self, block: UnitaryBlock) -> list[int]:
        return [event for question in block.questions for event in self.event_indices[question]]


@dataclass(frozen=True)
class EvaluatedProjectors:
    """The `projectors`, (..., event, d, d), at given angles.

    For each block with angles, `rotations` holds φ, W and the parent's unitary times W, where
    exp(Σ tⱼGⱼ) = W exp(iφ) W†.
    """

    parameterization: ProjectorParameterization
    projectors: Matrices
    rotations: Mapping[int, tuple[FloatArray, Matrices, Matrices]]

    def compute_tangents(self) -> dict[int, Matrices]:
        """Return Ωⱼ = (∂U/∂tⱼ)U†, (..., angle, d, d), for each block. Then ∂P/∂tⱼ = [Ωⱼ, P].

        In the eigenbasis of the exponent, Ω is G times exp(ix) sin(x)/x entry by entry, where x is
        half the difference of two phases.
        """
        tangents = {}
        for index, (phases, eigenvectors, rotated_eigenvectors) in self.rotations.items():
            half_differences = (phases[..., None, :, None] - phases[..., None, None, :]) / 2
            eigenbasis_generators = _conjugate_stack(
                compute_adjoint(eigenvectors), self.parameterization.generators[index]
            )
            tangent = _conjugate_stack(
                rotated_eigenvectors,
                eigenbasis_generators
                * (np.exp(1j * half_differences) * np.sinc(half_differences / math.pi)),
            )
            tangents[index] = tangent.real if self.parameterization.real else tangent
        return tangents


def _conjugate_stack(unitary: Matrices, stack: Matrices) -> Matrices:
    """Return U X U†, (..., n, d, d), for `unitary` (..., d, d) and `stack` ([...,] n, d, d).

    It takes two large matrix products, which numpy computes faster than n small ones.
    """
    shape = (*unitary.shape[:-2], *stack.shape[-3:])
    for right_factor in (compute_adjoint(unitary), unitary.mT):
        rows = stack.reshape(*stack.shape[:-3], shape[-3] * shape[-2], shape[-1])
        stack = (rows @ right_factor).reshape(shape).mT
    return stack
