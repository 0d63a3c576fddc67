"""From a dataset and options to trained layers, and from trained layers to codes."""
