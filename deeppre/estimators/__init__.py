"""The public classes: the models of `core/`, with scikit-learn's protocol added."""
