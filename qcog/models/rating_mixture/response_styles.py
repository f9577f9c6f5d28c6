"""Response styles: the parameters of the response model, their tables, and their M-step.

`styles`, of shape (style, parameter), holds the coordinates asinh(parameter/unit). The M-step takes
`node_counts`, of shape (style, outcome, node): the expected log likelihood is
Σ node_counts × log L(outcome; node).
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from qcog.arrays import FloatArray
from qcog.models.ratings.chebyshev import build_expansion_matrix, compute_nodes
from qcog.models.ratings.kernels.surrogate import EPSILON
from qcog.models.ratings.observation_model import UNTIMED, Lapses, ObservationModel, Rounding
from qcog.models.ratings.responses import Markov
from qcog.tables.data import Scale

MIN_LAPSE_RATE = 0.005  # without it, one outlier could exclude a participant from every class
_DIFFERENCE_STEP = 1e-5


class UnbiasedMarkov(Markov):
    """The Markov response with its bias fixed at 0."""

    _drift, _bias, _shape = Markov.parameters
    parameters = _drift, replace(_bias, low=0, high=0), _shape


def build_link(scale: Scale, *, rounding: bool = False, has_bias: bool = True) -> ObservationModel:
    """Build the Quantum Sequential Sampler's response model. Its last parameter is the lapse."""
    modifiers = (Rounding(), Lapses()) if rounding else (Lapses(),)
    return ObservationModel(Markov() if has_bias else UnbiasedMarkov(), modifiers, scale)


@dataclass(frozen=True)
class StyleSpace:
    """The styles of `link`, tabulated at `node_count` Chebyshev nodes."""

    link: ObservationModel
    node_count: int

    def to_parameters(self, styles: FloatArray) -> FloatArray:
        """Convert `styles`, (style, parameter), to drift, bias, shape and the modifiers' values."""
        return np.asarray(np.sinh(styles) * self._units)

    def to_coordinates(self, parameters: FloatArray) -> FloatArray:
        """Invert `to_parameters`, on an array of shape (style, parameter)."""
        return np.asarray(np.arcsinh(parameters / self._units))

    def clip_to_bounds(self, styles: FloatArray) -> FloatArray:
        """Return the nearest styles within the bounds, of shape (style, parameter)."""
        return np.asarray(np.clip(styles, *self._bounds))

    def compute_log_likelihoods(self, styles: FloatArray, probabilities: FloatArray) -> FloatArray:
        """Return the exact log likelihoods, (style, outcome, n), at `probabilities`, (n,)."""
        parameters = self.to_parameters(styles)
        likelihoods = self.link.compute_likelihoods(parameters, probabilities, UNTIMED)
        return np.log(likelihoods[:, 0] + EPSILON)

    def compute_table(self, styles: FloatArray) -> FloatArray:
        """Map `styles`, (style, parameter), to log-likelihood series, (style, outcome, term)."""
        parameters = self.to_parameters(styles)
        return self.link.expand_log_likelihoods(parameters, self.node_count, UNTIMED)[:, 0]

    def compute_jacobian(self, styles: FloatArray, table: FloatArray) -> FloatArray:
        """Differentiate the log likelihoods at the nodes with respect to `styles`.

        `styles` is (style, parameter), and `table` is its series, (style, outcome, term).

        Returns:
            Forward differences, of shape (style, parameter, outcome × node).
        """
        style_count, parameter_count = styles.shape
        shifted_styles = (styles[:, None] + _DIFFERENCE_STEP * np.eye(parameter_count)).reshape(
            -1, parameter_count
        )
        shifted_values = self.compute_log_likelihoods(
            shifted_styles, compute_nodes(self.node_count)
        )
        current_values = table @ np.linalg.inv(build_expansion_matrix(self.node_count))
        differences = shifted_values.reshape(
            style_count, parameter_count, -1
        ) - current_values.reshape(style_count, 1, -1)
        return np.asarray(differences / _DIFFERENCE_STEP)

    def take_scoring_step(
        self, styles: FloatArray, jacobian: FloatArray, node_counts: FloatArray, radius: float
    ) -> FloatArray:
        """Return `styles`, (style, parameter), after one step of Fisher scoring.

        The step is at most `radius` along each eigenvector of the information matrix. `jacobian` is
        (style, parameter, outcome × node) and `node_counts` is (style, outcome, node).
        """
        weighted_jacobian = jacobian * node_counts.reshape(len(styles), 1, -1)
        gradient = weighted_jacobian.sum(axis=-1)
        low, high = self._bounds
        is_free = ~(((styles <= low) & (gradient < 0)) | ((styles >= high) & (gradient > 0)))
        information = weighted_jacobian @ jacobian.mT * is_free[:, None] * is_free[:, :, None]
        # Interpolation weights may be negative, so an eigenvalue may be slightly negative.
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        step = np.einsum("sij,si->sj", eigenvectors, gradient * is_free)
        step /= np.abs(eigenvalues) + np.abs(step) / radius + 1e-3
        return self.clip_to_bounds(styles + np.einsum("sij,sj->si", eigenvectors, step))

    def fit_styles(self, node_counts: FloatArray) -> FloatArray:
        """Fit styles, (style, parameter), to `node_counts`, (style, outcome, node), from a grid."""
        grid, log_likelihoods = _tabulate_grid(self)
        scores = node_counts.reshape(len(node_counts), -1) @ log_likelihoods.T
        styles: FloatArray = grid[np.argmax(scores, axis=1)]
        for _ in range(2):
            jacobian = self.compute_jacobian(styles, self.compute_table(styles))
            styles = self.take_scoring_step(styles, jacobian, node_counts, radius=1)
        return styles

    def scale_drift(self, styles: FloatArray, log_factor: float) -> FloatArray:
        """Return `styles`, (style, parameter), with every drift multiplied by exp(log_factor)."""
        parameters = self.to_parameters(styles)
        parameters[:, 0] *= np.exp(log_factor)
        return self.clip_to_bounds(self.to_coordinates(parameters))

    @cached_property
    def _units(self) -> FloatArray:
        return np.array([parameter.scale for parameter in self.link.parameters])

    @cached_property
    def _bounds(self) -> FloatArray:
        bounds = np.array([(parameter.low, parameter.high) for parameter in self.link.parameters]).T
        bounds[0, -1] = MIN_LAPSE_RATE
        return self.to_coordinates(bounds)


@lru_cache(maxsize=2)
def _tabulate_grid(space: StyleSpace) -> tuple[FloatArray, FloatArray]:
    """Return styles that cover the bounds, and their log likelihoods, (style, outcome × node)."""
    # The stride 5 is coprime to each axis length of the grid, so every value still occurs.
    starts = space.to_coordinates(space.link.build_starts()[::5])
    styles = np.unique(space.clip_to_bounds(starts), axis=0)
    log_likelihoods = space.compute_log_likelihoods(styles, compute_nodes(space.node_count))
    return styles, log_likelihoods.reshape(len(styles), -1)
