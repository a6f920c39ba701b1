"""Log densities of Gaussians whose covariances are spectra."""

from collections.abc import Callable, Sequence

import numpy as np

from surefit._engines.matrices.matrix import Matrix
from surefit._engines.matrices.spectrum import Spectrum
from surefit._engines.mixtures.tiles import Gaussians
from surefit._types import Floats

_MOST_TILED_COLUMNS = 100  # with more, a triangle for each costs more than its few axes, or BLAS


def log_densities(
    spectra: Sequence[Spectrum], means: Floats, bonuses: Floats
) -> Callable[[Matrix], Floats]:
    """The function from rows to (row, Gaussian), with a bonus added to each Gaussian's."""
    if means.shape[1] <= _MOST_TILED_COLUMNS:
        roots = np.array([spectrum.inverse_root() for spectrum in spectra])
        peaks = np.array([spectrum.log_peak() for spectrum in spectra])
        return Gaussians.of(means, roots, peaks + bonuses).log_densities

    def of_matrix(matrix: Matrix) -> Floats:
        def of_block(rows: slice) -> Floats:
            pairs = zip(spectra, means, strict=True)
            return np.stack([own.log_density(matrix.block(rows, mean)) for own, mean in pairs], 1)

        work = sum(spectrum.axes.size for spectrum in spectra) / 4
        return np.asarray(matrix.apply(of_block, work, len(means)) + bonuses)

    return of_matrix
