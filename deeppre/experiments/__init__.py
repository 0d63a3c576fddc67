"""The paper's experiments, on this machine. A result is a plain dictionary: the very JSON that the command prints."""

from deeppre.experiments.ablation import ablate
from deeppre.experiments.charts import plot_ablation, plot_sweep
from deeppre.experiments.files import records, save
from deeppre.experiments.sweeps import sweep

__all__ = ["ablate", "plot_ablation", "plot_sweep", "records", "save", "sweep"]
