"""The public classifier of goal-seeking neurons. It has a file of its own because it imports Numba."""

from deeppre.core import gsn
from deeppre.estimators.protocol import PublicClassifier


class GSNClassifier(PublicClassifier, gsn.GSNClassifier):
    """Pyramids of Boolean neurons whose cells hold 0, 1 or undefined. They learn in one pass, and vote on the class.

    With `comm`, the ranks divide the pyramids in `predict` and `score` too, so each rank makes those calls as well.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    classes_ : the labels, sorted
    class_count_ : the number of training rows of each class
    pyramids_ : the thresholds, and each pyramid's classes, wiring and memory
    fill_ : the share of all cells that hold 0 or 1

    Examples
    --------
    >>> model = GSNClassifier(random_state=0).fit([[0, 1], [1, 0]], ["up", "right"])
    >>> model.predict([[1, 0]]).tolist()
    ['right']
    """
