"""The public networks of the companion papers that are trained by backpropagation."""

from deeppre.core import backprop, recirculation
from deeppre.estimators.protocol import PublicClassifier, PublicEncoder, if_offered


class RecirculationNetwork(PublicEncoder, recirculation.RecirculationNetwork):
    """A compressor of logistic units with no biases, n-p-n, trained by backpropagation with one update a pass.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    components_, decoder_ : the hidden and the output layer's weights, each (hidden, visible), for the scaled data
    engine_, precision_, seed_, n_steps_, history_ : what training really used and did

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> RecirculationNetwork(8, random_state=0).fit_transform(load_digits().data).shape
    (1797, 8)
    """


class BackpropClassifier(PublicClassifier, backprop.BackpropClassifier):
    """One hidden layer and an output for each class, trained from random weights.

    "sgd", "cg" and "lbfgs" make one update a pass. The default, Adam, takes batches of up to 128 rows.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    classes_ : the labels, sorted
    coefs_, intercepts_ : the two layers' weights (inputs, units) and biases, for the scaled data
    engine_, precision_, seed_, n_steps_, history_ : what training really used and did

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> BackpropClassifier(20, random_state=0).fit(X, y).score(X, y) > 0.99
    True
    """

    predict_proba = if_offered(backprop.BackpropClassifier.predict_proba)
