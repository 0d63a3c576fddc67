"""The value that training used for each option, whether the user gave it or a default chose it."""

from typing import Any

import numpy as np

from deeppre.inference.state import TrainingState
from deeppre.models.optimizers import ignored_options
from deeppre.options import TrainingOptions
from deeppre.training.schedules import schedule_of
from deeppre.training.task import FitCall, Task, validation_fraction


def settings_used(task: Task, options: TrainingOptions, call: FitCall, result: TrainingState) -> dict[str, Any]:
    """By the options' names, so that they can be given again. Those that played no part are left out."""
    optimizer = task.step.optimizer
    settings = {
        **task.model_options,
        "optimizer": "sgd" if optimizer.name == "momentum" else optimizer.name,
        "learning_rate": task.settings["learning_rate"],
        "rate_schedule": schedule_of(task, options, call.is_partial),
        "momentum": options.momentum,
        "initial_momentum": options.initial_momentum,
        "initial_epochs": None if options.initial_momentum is None else options.initial_epochs,
        "weight_decay": task.settings["weight_decay"],
        "batch_size": task.batch_size,
        "shuffle": options.shuffle,
        "max_steps": result.steps if call.is_partial else task.n_steps,
        "random_state": result.seed,
        "engine": result.engine,
        "precision": result.precision,
    }
    if (fraction := validation_fraction(options)) and not call.is_partial:
        settings |= {"validation_fraction": fraction, "early_stopping": options.early_stopping}
        settings["n_iter_no_change"] = options.n_iter_no_change if options.early_stopping else None
    ignored = ignored_options(optimizer)
    used = {name: value for name, value in settings.items() if value is not None and name not in ignored}
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in used.items()}
