"""The help of a training command, with its many flags under headings and the common ones first."""

import click

# By their first spelling. A flag that is not listed goes under `OTHERS`.
GROUPS = {
    "Common options": "layers model task from label epochs steps batch-size learning-rate seed threads out force "
    "config json",
    "Reading data": "key samples drop keep header decimal index-base only holdout scaling binarize memory",
    "Patches of images": "patches color normalize-contrast whiten epsilon patch-input",
    "Classifiers": "unlabeled consistency pretrain dropout freeze",
    "Sparsity": "sparsity-target sparsity-weight top-k revive-after normalize-decoder",
    "Autoencoders": "decoder loss tied decoder-decay corruption",
    "RBMs": "visible hidden gibbs-steps persistent chains temperatures centered sample-weight reweight",
    "The optimizer": "optimizer rate-schedule momentum initial-momentum initial-epochs weight-decay shuffle "
    "validation-fraction early-stopping patience",
    "Checkpoints": "resume checkpoint checkpoint-seconds",
    "Hardware": "engine precision schedule pin-threads",
}
OTHERS = "Other options"


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        records = {option.opts[0].lstrip("-"): record for option in options if (record := option.get_help_record(ctx))}
        sections = {
            title: [records.pop(flag) for flag in flags.split() if flag in records] for title, flags in GROUPS.items()
        }
        for title, listed in (sections | {OTHERS: list(records.values())}).items():
            if listed:
                with formatter.section(title):
                    formatter.write_dl(listed)
