"""The public autoencoder and RBM, their stack, and its classifier."""

from deeppre.core import autoencoder, rbm, stack, stack_classifier
from deeppre.estimators.protocol import PublicClassifier, PublicEncoder, if_offered


class SparseAutoencoder(PublicEncoder, autoencoder.SparseAutoencoder):
    """A layer that learns to rebuild its input while each unit is seldom active.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    components_, decoder_ : the encoder's and the decoder's weights, each (hidden, visible), for the scaled data
    intercept_hidden_, intercept_visible_ : their biases
    visible_units_, hidden_units_ : "sigmoid", "linear" or "relu"
    engine_, precision_, seed_, n_steps_, history_ : what training really used and did

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> SparseAutoencoder(32, random_state=0).fit_transform(load_digits().data).shape
    (1797, 32)
    """


class RBM(PublicEncoder, rbm.RBM):
    """A restricted Boltzmann machine, trained by contrastive divergence, from the data or from persistent chains.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    components_ : the weights, (hidden, visible), for the scaled data
    intercept_hidden_, intercept_visible_ : the biases
    h_samples_ : with `persistent`, the chains' hidden states
    engine_, precision_, seed_, n_steps_, history_ : what training really used and did

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> RBM(32, random_state=0).fit_transform(load_digits().data).shape
    (1797, 32)
    """


class Stack(PublicEncoder, stack.Stack):
    """Layers trained one after another, each on the codes of the one below.

    `layers` is either widths, of which the first may be None for the data's own, or a list of `SparseAutoencoder`s and
    `RBM`s. Those are cloned, and take from the stack each option that they leave at its default.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    layers_ : the fitted layers, bottom first
    engine_, precision_ : what the layers ended in; where they differ, their names joined by "+"
    n_steps_, history_ : of all the layers together
    finetuning_ : after `finetune`, a dictionary of its "engine", "precision", "steps", "epochs", "seed" and "history"

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> Stack([64, 32, 16], random_state=0).fit_transform(load_digits().data).shape
    (1797, 16)
    """

    sample = if_offered(stack.Stack.sample)


class StackClassifier(PublicClassifier, stack_classifier.StackClassifier):
    """A stack's encoder with a softmax on top, trained together on the cross-entropy of the labels.

    The training options are those of the fine-tuning; the stack has its own for pretraining. `clone`, and so a grid
    search, forgets that a stack was fitted unless it is wrapped in scikit-learn's `FrozenEstimator`.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    classes_ : the labels, sorted
    coefs_, intercepts_ : each layer's weights (inputs, units) and biases, the softmax's last
    engine_, precision_, seed_, n_steps_, history_ : what fine-tuning really used and did

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> StackClassifier(Stack([64, 32]), random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """
