"""Several of ICA's sources are Gaussian, so every rotation of them fits alike."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from surefit._checks import pictures
from surefit._checks.context import Context
from surefit._checks.finding import Finding, graded
from surefit._checks.origins import distinct, origins
from surefit._checks.remedies import recast
from surefit._runtime.messages import listed
from surefit._unsupervised.ica import ICA
from surefit._unsupervised.pca import PCA

# Over the root of the row count, the most that Gaussian noise shows once it has been rotated to
# look least Gaussian. A source within it is known to no better than about twenty degrees.
_NOISE = 1.25


def applies(context: Context) -> bool:
    return isinstance(context.model, ICA)


def run(context: Context) -> Iterator[Finding]:
    fit = context.model._fitted
    sizes = np.abs(fit.stabilities) * fit.inputs.n_rows**0.5
    (sources,) = np.nonzero(sizes < _NOISE)
    if len(sources) < 2:
        return
    shares = np.nan_to_num(np.square(fit.mixing[sources]).sum(0) / np.square(fit.mixing).sum(0))
    read, ranked = origins(fit.encoder, fit.inputs), np.argsort(-shares, kind="stable")
    kept = np.flatnonzero(sizes >= _NOISE).tolist()
    remedy = "Use sf.PCA(), whose axes do not need the rows to be non-Gaussian."
    if kept:  # fewer components would drop directions of small variance, not the Gaussian ones
        remedy = f"Keep only the other sources, which are sound: model.transform(X)[:, {kept}]."
    order = np.argsort(sizes)
    yield Finding(
        "gaussian_sources",
        graded(len(sources) / len(sizes), 0.0, 1.0),
        distinct(read[j] for j in ranked if shares[j] >= 0.5 * shares.max()),
        len(sources),
        f"Sources {listed(sources.tolist())}, of {len(sizes)}, cannot be told from Gaussian noise. "
        "Any rotation of them fits as well, so other rows would give other sources.",
        remedy,
        breaks="coefficients",
        draw=partial(
            pictures.bars,
            [f"source {k}" for k in order],
            sizes[order],
            "departure from Gaussian, times the root of the rows",
            _NOISE,
        ),
        rebuild=None if kept else partial(recast, PCA),
    )
