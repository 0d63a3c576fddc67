"""The public classes, one for each model, on scikit-learn's bases."""

from deeppre.affinity import affinity_kept

with affinity_kept():
    import sklearn  # noqa: F401 (it loads OpenMP)
