"""Patches of images: found and decoded, cut, prepared for the units, and stored."""
