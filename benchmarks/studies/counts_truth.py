"""Simulated answer counts from a known quantum model, computed without qcog."""

from itertools import permutations, product

import numpy as np
import pandas as pd
from scipy.stats import unitary_group


class GeneratingModel:
    """A random generating model whose probabilities are computed by direct matrix products."""

    def __init__(self, ranks, *, groups=1, state_rank=None, seed=0):
        """Draw projectors with `ranks[question][answer_index]`, and one state per group."""
        self.rng = np.random.default_rng(seed)
        dimension = sum(next(iter(ranks.values())))
        self.projectors = {}
        for question, answer_ranks in ranks.items():
            unitary = unitary_group.rvs(dimension, random_state=self.rng)
            labels = ("yes", "no") if len(answer_ranks) == 2 else "abcdef"
            bases = np.split(unitary, np.cumsum(answer_ranks)[:-1], axis=1)
            self.projectors[question] = {
                label: basis @ basis.conj().T for label, basis in zip(labels, bases, strict=False)
            }
        shape = groups, dimension, state_rank or dimension, 2
        factors = self.rng.normal(size=shape) @ [1, 1j]
        states = factors @ factors.conj().swapaxes(1, 2)
        self.states = [state / np.trace(state) for state in states]

    @property
    def yes_projectors(self):
        """The projector of the answer "yes" to each question."""
        return {question: answers["yes"] for question, answers in self.projectors.items()}

    def compute_effect(self, order, answers):
        """Return K†K, of shape (d, d), for the product K of the projectors of `answers`."""
        projector_product = np.eye(len(self.states[0]))
        for question, answer in zip(order, answers, strict=True):
            projector_product = self.projectors[question][answer] @ projector_product
        return projector_product.conj().T @ projector_product

    def compute_effects(self, table):
        """Return the effect of each row of a counts table, with shape (rows, d, d)."""
        cells = zip(table["questions"].str.split(), table["answers"].str.split(), strict=True)
        return np.array([self.compute_effect(*cell) for cell in cells])

    def compute_probability(self, order, answers, group=0):
        """Return the probability that `group` gives `answers` to the questions in `order`."""
        return np.trace(self.compute_effect(order, answers) @ self.states[group]).real

    def simulate_table(self, participant_count, *, orders=None, exact=False):
        """Simulate counts for each group and order; if `exact`, round the expected counts."""
        rows, orders = [], orders or list(permutations(self.projectors))
        for group, order in product(range(len(self.states)), orders):
            cells = list(product(*(self.projectors[question] for question in order)))
            probabilities = np.array(
                [self.compute_probability(order, cell, group) for cell in cells]
            )
            counts = (
                np.round(participant_count * probabilities)
                if exact
                else self.rng.multinomial(participant_count, probabilities)
            )
            rows += [
                (f"g{group}", " ".join(order), " ".join(cell), int(count))
                for cell, count in zip(cells, counts, strict=True)
            ]
        return pd.DataFrame(rows, columns=["group", "questions", "answers", "count"])
