"""Bias and variance.

Polynomials fitted to 25 noisy points of a sine wave, and asked at x = 0.35. Bias falls with the
degree and variance rises. Their sum with the noise is the error on new responses.
"""

import numpy as np

import surefit as sf

NOISE, DEGREES = 0.35, range(1, 10)


def run(ax):
    rng, truth, parts = np.random.default_rng(0), np.sin(2 * np.pi * 0.35), []
    xs = rng.random((300, 25))
    ys = np.sin(2 * np.pi * xs) + rng.normal(0, NOISE, xs.shape)
    new = truth + rng.normal(0, NOISE, (1000, len(xs)))
    for degree in DEGREES:
        powers = np.arange(1, degree + 1)
        models = (
            sf.LinearRegression().fit(x[:, None] ** powers, y) for x, y in zip(xs, ys, strict=True)
        )
        guesses = np.array([model.predict([0.35**powers])[0] for model in models])
        parts.append([(guesses.mean() - truth) ** 2, guesses.var(), np.mean((new - guesses) ** 2)])
    bias, variance, error = np.transpose(parts)
    ax.stackplot(
        DEGREES,
        0 * bias + NOISE**2,
        variance,
        bias,
        labels=["noise", "variance", "bias squared"],
        colors=["0.85", "C0", "C1"],
    )
    ax.plot(DEGREES, error, "ko", label="measured error")
    ax.set(xlabel="degree", ylabel="squared error at x = 0.35")
    return {
        "best degree": (DEGREES[error.argmin()], 5),
        "least error": (error.min(), 0.144),
        "largest gap from the sum": (np.abs(bias + variance + NOISE**2 - error).max(), 0),
    }
