"""Predictions and slopes averaged over the training rows, with delta-method errors.

A column is changed in the table and the formula is evaluated again, so all its terms move.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.special

from surefit._base.responses import exposure_is_offset, with_log_exposure
from surefit._formula.factors import CategoricalVariable
from surefit._formula.gaps import is_undetermined
from surefit._formula.slopes import DesignSlope
from surefit._linear.inference.estimates import Estimates
from surefit._linear.inference.settings import Settings
from surefit._runtime import progress
from surefit._types import Floats
from surefit.errors import DataError, SurefitError

_MOST_UNASKED_LEVELS = 100


class Average(NamedTuple):
    """For the mean response, or for each class's probability."""

    values: Floats
    gradients: Floats  # (value, coefficient)
    probed: Floats  # (probe, row): not zero where it rests on an aliased or separated coefficient

    def minus(self, other: "Average") -> "Average":
        return Average(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))


class _Scene:
    """The training rows, with some columns set to one value."""

    def __init__(self, margins: "Margins", at: Mapping[str, Any]) -> None:
        fit, self._settings = margins.estimates.fit, margins.settings
        self._fit, self._coef, self._shares = fit, fit.free_coef, margins.shares
        self.table, offset, exposure = margins.settings.apply(at)
        self._exposure = exposure
        self._encoded = fit.encoder.encode(self.table, refuse_unseen=True)
        self._design = fit.encoder.design(self.table, self._encoded)
        if exposure is not None and exposure_is_offset(fit.response.link_function):
            offset = with_log_exposure(offset, exposure)
        elif exposure is not None:
            self._shares = self._shares * exposure
        self._eta = self._design.matvec(self._coef, offset)

    @cached_property
    def _link_derivatives(self) -> tuple[Floats, Floats, Floats]:
        return self._fit.response.link_function.derivatives(self._eta)

    @cached_property
    def _probabilities(self) -> Floats:
        return np.asarray(scipy.special.softmax(np.vstack([0 * self._eta[0], self._eta]), axis=0))

    def _probed(self, design: Any) -> Floats:
        return np.zeros((1, 1)) if self._fit.probes is None else design.matvec(self._fit.probes)

    def prediction(self) -> Average:
        if len(self._coef) > 1:
            means = self._probabilities
            slopes: Any = (_softmax_slopes(means, c) for c in range(len(means)))
        else:
            means, *slopes, _ = self._link_derivatives
        gradients = [self._design.rmatvec(slope * self._shares).ravel() for slope in slopes]
        values = np.sum(means * self._shares, axis=1)
        return Average(values, np.array(gradients), self._probed(self._design))

    def slope(self, name: str) -> Average | None:
        """None if the column enters only through steps."""
        moved = DesignSlope(self._fit.encoder, self.table, self._encoded, name)
        shift, growth = self._through_roles(name)
        if moved.is_flat and not (np.any(shift) or growth is not None):
            return None
        rises, values, gradients = moved.matvec(self._coef) + shift, [], []
        if (steep := ~np.isfinite(rises.sum(axis=0))).any():
            found = self.table.locate(steep, "infinite slope", "as sqrt has at zero")
            raise DataError(f"{name!r} has {found}. Use predicted_contrast between two values.")
        for slopes, bends in self._derivatives(rises):
            values.append(np.sum(slopes * rises * self._shares))
            direct = moved.rmatvec(slopes * self._shares)
            gradients.append((direct + self._design.rmatvec(bends * self._shares)).ravel())
        if growth is not None:
            means, slopes, _ = self._link_derivatives
            values[0] += np.sum(means * growth)
            gradients[0] += self._design.rmatvec(slopes * growth).ravel()
        probed = self._probed(moved) * (np.ptp(self._settings.numbers(name)) or 1)
        return Average(np.array(values), np.array(gradients), probed)

    def _through_roles(self, name: str) -> tuple[Floats | float, Floats | None]:
        """If the column is also the offset or exposure: the predictor's slope, and the shares'."""
        roles, link = self._fit.inputs.roles, self._fit.response.link_function
        shift = float(name == roles.offset)
        if name != roles.exposure or self._exposure is None:
            return shift, None
        if exposure_is_offset(link):
            return shift + 1 / self._exposure, None
        return shift, self._shares / self._exposure

    def _derivatives(self, rises: Floats) -> Any:
        """For each mean: its slopes in the predictors, and their change along `rises`."""
        if len(rises) == 1:
            _, slopes, curvatures = self._link_derivatives
            yield slopes, curvatures * rises
            return
        shares = self._probabilities
        excess = np.vstack([0 * rises[0], rises]) - np.sum(shares[1:] * rises, axis=0)
        for c in range(len(shares)):
            slopes = _softmax_slopes(shares, c)
            yield slopes, slopes * excess[c] - shares[c] * (shares * excess)[1:]


def _softmax_slopes(shares: Floats, c: int) -> Floats:
    return np.asarray(shares[c] * ((np.arange(1, len(shares)) == c)[:, None] - shares[1:]))


class Margins:
    def __init__(self, estimates: Estimates) -> None:
        estimates.require_one_target("Marginal effects and average predictions")
        self.estimates, self.study = estimates, estimates.revisit()
        sample = self.study.training.sample
        self.settings = Settings(estimates.fit.inputs, sample)
        weight = np.ones(sample.table.n_rows) if sample.weight is None else sample.weight
        self.shares = weight / weight.sum()

    def _table(self, found: Sequence[tuple[Any, ...]], names: Sequence[str]) -> Any:
        """From the label, values, gradients and standing of each average."""
        classes = self.estimates.fit.response.classes
        labels = [label for label, *_ in found]
        if len(classes) > 2:
            labels, names = [(*label, c) for label in labels for c in classes], [*names, "class"]
        values, gradients, has_error = (np.concatenate([f[k] for f in found]) for k in (1, 2, 3))
        variances = np.full(len(values), np.nan)
        if self.estimates.covariance is not None and self.estimates.df > 0:
            variances = self.estimates.covariance_of(gradients, self.study).diagonal()
        # Levels stay objects, even if they are numbers, which tells them from measurements.
        parts = [
            pd.Index(part, object if self.settings.is_factor(name) else None, name=name)
            for name, part in zip(names, zip(*labels, strict=True), strict=True)
        ]
        index = _joined(parts) if len(parts) > 1 else parts[0] if parts else None
        return self.estimates.table(values, np.where(has_error, variances, np.nan), index)

    def effects(self, columns: Sequence[str], at: Mapping[str, Any]) -> Any:
        scene, found = _Scene(self, at), []
        for name in columns or self.settings.names:
            progress.report("{}", name)
            levels = self.settings.levels(name)
            if levels is None and (slope := scene.slope(name)) is not None:
                found.append(_entry((name, "slope"), slope))
            elif levels is None and columns:
                raise SurefitError(
                    f"{name!r} enters the model only through steps, so it has no slope. Use "
                    "predicted_contrast between two of its values."
                )
            elif levels is not None and (columns or len(levels) <= _MOST_UNASKED_LEVELS):
                base = _reference(self.estimates, name, levels)
                before = _Scene(self, {**at, name: base}).prediction()
                for level in (level for level in levels if level != base):
                    change = _Scene(self, {**at, name: level}).prediction().minus(before)
                    found.append(_entry((name, f"{_shown(level)} - {_shown(base)}"), change))
        if not found:
            raise SurefitError("No column has a slope or a few levels. Name the columns wanted.")
        return self._table(found, ["column", "effect"])

    def contrast(self, first: Mapping[str, Any], second: Mapping[str, Any]) -> Any:
        change = _Scene(self, first).prediction().minus(_Scene(self, second).prediction())
        sides = [", ".join(f"{n}={v}" for n, v in side.items()) for side in (first, second)]
        label = " - ".join(f"({side or 'as observed'})" for side in sides)
        return self._table([_entry((label,), change)], ["contrast"])

    def predictions(self, columns: Sequence[str], at: Mapping[str, Any]) -> Any:
        names = [*dict.fromkeys([*columns, *(name for name in at if np.ndim(at[name]))])]
        grids, found = [self.settings.grid(name, at) for name in names], []
        for values in itertools.product(*grids):
            setting = {**at, **dict(zip(names, values, strict=True))}
            progress.report("{}", setting)
            average = _Scene(self, setting).prediction()
            # Separated rows are at the same limit whatever is set, unless that is all of them.
            average.probed[1:] *= is_undetermined(average.probed[1:]).all()
            found.append(_entry(values, average))
        table = self._table(found, names).drop(columns=["statistic", "p_value"])
        table[["lower", "upper"]] = self._within_range(table["estimate"], table["std_error"])
        return table

    def _within_range(self, estimate: Any, error: Any) -> Floats:
        """Intervals made on a log or logit scale, if the link keeps the mean in such a range."""
        value, limits = (
            estimate.to_numpy()[:, None],
            self.estimates.fit.response.link_function.limits,
        )
        sides = error.to_numpy()[:, None] * [-self.estimates.reach, self.estimates.reach]
        with np.errstate(all="ignore"):
            if limits == (0, 1):
                odds = scipy.special.logit(value) + sides / (value * (1 - value))
                return np.asarray(scipy.special.expit(odds))
            return np.asarray(value * np.exp(sides / value) if limits[0] == 0 else value + sides)


def _joined(parts: Sequence[Any]) -> Any:
    """As `MultiIndex.from_arrays`, but with each part's own type."""
    codes, levels = zip(*(part.factorize() for part in parts), strict=True)
    levels = tuple(level.astype(part.dtype) for level, part in zip(levels, parts, strict=True))
    return pd.MultiIndex(levels, codes, names=[part.name for part in parts])


def _entry(label: tuple[Any, ...], average: Average) -> tuple[Any, ...]:
    """What rests on an aliased coefficient has no value, and on a separated one no error."""
    is_open, is_separated = (is_undetermined(part).any() for part in np.split(average.probed, [1]))
    values = average.values + (np.nan if is_open else 0)
    return label, values, average.gradients, np.full(len(values), not (is_open or is_separated))


def _shown(level: Any) -> str:
    return "(missing)" if level is None else str(level)


def _reference(estimates: Estimates, name: str, levels: Sequence[Any]) -> Any:
    for learned in estimates.fit.encoder.variables:
        if isinstance(learned, CategoricalVariable) and learned.column == name:
            return learned.levels[learned.reference]
    return levels[0]
