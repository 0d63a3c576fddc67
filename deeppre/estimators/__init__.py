"""The public classes, one for each model, on scikit-learn's bases."""
