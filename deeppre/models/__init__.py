"""The maths of each model and optimizer, written once on symbolic arrays. Knows no hardware."""
