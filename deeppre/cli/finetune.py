"""`deeppre finetune`: train a pretrained stack whole, to reconstruct its input or to give labels."""

from typing import Any

import click

import deeppre
from deeppre.cli import flags
from deeppre.cli.config import config_flag, take_options
from deeppre.cli.grouped_help import GroupedCommand
from deeppre.cli.output import remark
from deeppre.errors import UsageError
from deeppre.models.finetuning import FINETUNING_OPTIONS, SoftmaxOnStack
from deeppre.options import options_of

OUT = "finetuned.h5"
CLASSIFYING = options_of(SoftmaxOnStack)


@click.command(cls=GroupedCommand)
@click.argument("model")
@flags.fitting(OUT)
@config_flag
@click.option(
    "--task",
    type=click.Choice(["auto", "classify", "reconstruct"]),
    default="auto",
    help="auto classifies if --label is given, and otherwise trains the unrolled autoencoder.",
)
@flags.declared(of=FINETUNING_OPTIONS, without=["scaling"])
@flags.declared(of=CLASSIFYING)
def finetune(model: str, task: str, **given: Any) -> None:
    """Fine-tune the stack in MODEL on DATA, into a new model.

    With --label a softmax is put on top and the whole is trained as a classifier, to which rows without a label
    contribute too. Without it the layers are unrolled into one deep autoencoder. The options
    with which the stack was pretrained play no part.
    """
    from deeppre.cli.fitting import fit_and_save

    options = take_options(given, FINETUNING_OPTIONS)
    classifying = {name: given.pop(name) for name in CLASSIFYING if name in given}
    stack = deeppre.Stack._of(deeppre.load(model), model)
    stack.set_params(patch_input=options["patch_input"])
    if task == "classify" or (task == "auto" and given["reading"]["label"] is not None):
        del options["loss"]  # a config file may have it for pretraining
        if click.get_current_context().get_parameter_source("loss") is click.core.ParameterSource.COMMANDLINE:
            raise UsageError(
                "--loss is for reconstructing the input; a classifier minimises cross-entropy. Leave it out."
            )
        classifier = deeppre.StackClassifier(stack, **classifying, **options)
        fit_and_save(classifier, OUT, **given, start=(model, stack))
        return
    for name, value in classifying.items():
        if not CLASSIFYING[name].is_default(value):
            flag = f"--{'no-' if value is False else ''}{CLASSIFYING[name].flag}"
            raise UsageError(f"{flag} is for a classifier. Give --label, or leave it out.")
    if task == "auto":
        remark("No --label is given, so the stack is fine-tuned as an autoencoder.")
    run = {name: options.pop(name) for name in ("random_state", "checkpoint", "checkpoint_seconds", "resume")}
    stack.set_params(**run)
    fit_and_save(stack, OUT, **given, fit=lambda rows: stack.finetune(rows, **options), start=(model, stack))
