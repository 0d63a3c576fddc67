"""Pictures of a model. Each `plot_` function draws on a matplotlib axis, or on a new one, and returns it."""

from deeppre.visual.mosaics import mosaic, plot_mosaic, save_mosaic, shape_of

__all__ = ["mosaic", "plot_mosaic", "save_mosaic", "shape_of"]
