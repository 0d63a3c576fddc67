"""A trained layer, and what is done with it: encoding, scores, sampling and annealing."""
