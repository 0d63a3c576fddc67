"""From a model and its data to trained weights: the task, the two loops, and the checks around them."""
