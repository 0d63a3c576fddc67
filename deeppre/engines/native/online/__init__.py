"""Training in batches of 1 to 15 rows, where a step is a few passes over weights that stay in each core's cache."""
