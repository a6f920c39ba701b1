"""The documentation of the parameters that linear models share."""

from surefit._base.docstrings import documenting

PARAMETERS = """alpha : float, default=0
        Ridge penalty: the fit minimises mean loss + `alpha / 2 * |w|^2` on the scaled columns.
    formula : str, optional
        Such as `"y ~ s(age) + C(area) + age:sex"`. Without one, every other column is a feature.
    exposure, offset, weights : str, optional
        Columns that multiply the mean, add to the linear predictor, and weigh the rows.
    groups, time : str, optional
        Columns that identify and order rows. They are never implicit features.
    weight_type : {"precision", "frequency", "sampling"}, default="precision"
        What weights mean for inference. Sampling weights imply sandwich errors.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west"}, optional
        The covariance that is computed during the fit, and saved with the model.
    cluster : str or pair of str, optional
        The columns for clustered errors, which it implies; by default `groups`.
    lags : int, optional
        For Newey-West errors, which it implies. Rows are in order of `time`, or as given.
    missing : {"error", "impute", "drop"}, default="error"
        What to do about null numbers. "drop" also drops null categories and responses.
    unseen : {"mean", "error"}, default="mean"
        What to do at prediction about a level that training did not see.
    standardize : "auto" or bool, default="auto"
        Which columns the penalty sees scaled: "auto" leaves indicators and sparse input alone.
    fit_intercept : bool, default=True
    max_iter : int, default=100
        The most Newton steps.
    n_jobs : int, optional
        Threads; all cores by default. The result does not depend on it."""


document_parameters = documenting(PARAMETERS)
