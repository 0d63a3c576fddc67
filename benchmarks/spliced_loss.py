"""How much of GPT-2's loss is recovered when a dictionary's reconstruction replaces its residual stream.

    python benchmarks/spliced_loss.py corpus.txt --work spliced

deeppre and sparsify train on the same activations for the same steps. The text's last sequences are held out. A
sequence's first token is an outlier, so it is neither trained on nor replaced. Needs transformers and eai-sparsify.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
from harness import print_table
from transformers import AutoModelForCausalLM, AutoTokenizer

import deeppre

os.environ["SPARSIFY_DISABLE_TRITON"] = "1"  # read on import; its Triton kernels need a GPU
from sparsify import SparseCoder, SparseCoderConfig

CONTEXT, HELD_OUT_SEQUENCES, SEQUENCES_PER_CALL = 128, 64, 8
WARM_UP_STEPS = 10


def sequences_of(text, model_name):
    """Token ids, (sequences, CONTEXT)."""
    ids = AutoTokenizer.from_pretrained(model_name)(text, return_tensors="pt", verbose=False).input_ids[0]
    return ids[: len(ids) // CONTEXT * CONTEXT].view(-1, CONTEXT)


@torch.inference_mode()
def activations(model, block, sequences):
    """The input of this block, (sequences, CONTEXT - 1, width), in float16."""
    calls = (model.transformer(ids, output_hidden_states=True) for ids in sequences.split(SEQUENCES_PER_CALL))
    return torch.cat([call.hidden_states[block][:, 1:].half() for call in calls]).numpy()


@torch.inference_mode()
def spliced_loss(model, block, sequences, reconstruct):
    """The next-token loss in nats, with the block's input passed through `reconstruct`, from rows to rows."""

    def splice(_, arguments):
        stream = arguments[0].clone()
        stream[:, 1:] = reconstruct(stream[:, 1:].flatten(0, 1)).view_as(stream[:, 1:])
        return stream, *arguments[1:]

    with model.transformer.h[block].register_forward_pre_hook(splice):
        return np.mean([model(ids, labels=ids).loss.item() for ids in sequences.split(SEQUENCES_PER_CALL)])


def with_deeppre(rows, args):
    options = {"top_k": args.k, "batch_size": args.batch, "max_steps": args.steps, "n_jobs": args.threads}
    dictionary = deeppre.SparseAutoencoder(args.units, sparse_output=True, random_state=0, **options).fit(rows)
    return lambda x: torch.from_numpy(dictionary.inverse_transform(dictionary.transform(x)))


def with_sparsify(rows, args):
    """On rows that are centred and scaled to a mean square of 1. The trained weights are kept in the work folder."""
    sample = torch.tensor(rows[::16], dtype=torch.float32)
    mean = sample.mean(0)
    scale = (sample - mean).square().mean().sqrt()
    folder = args.work / f"sparsify-{args.units}-{args.k}-{args.batch}-{args.steps}-{args.rate}"
    if not folder.exists():
        batches = ((torch.tensor(rows[chosen]).float() - mean) / scale for chosen in shuffled_batches(len(rows), args))
        train_sparsify(batches, rows.shape[1], args).save_to_disk(folder)
    coder = SparseCoder.load_from_disk(folder)
    return lambda x: coder((x - mean) / scale).sae_out * scale + mean


def shuffled_batches(n_rows, args):
    random = np.random.default_rng(0)
    while True:
        yield from random.permutation(n_rows)[n_rows % args.batch :].reshape(-1, args.batch)


def train_sparsify(batches, width, args):
    """Adam, with a short warm-up and a linear decay over the last third."""
    torch.manual_seed(0)
    coder = SparseCoder(width, SparseCoderConfig(num_latents=args.units, k=args.k))
    optimizer = torch.optim.Adam(coder.parameters(), args.rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, 1, 3 * (args.steps - step) / args.steps)
    )
    for _, batch in zip(range(args.steps), batches, strict=False):
        optimizer.zero_grad()
        coder(batch).fvu.backward()
        coder.remove_gradient_parallel_to_decoder_directions()
        optimizer.step()
        schedule.step()
        coder.set_decoder_norm_to_unit_norm()
    return coder


@torch.inference_mode()
def variance_unexplained(reconstruct, rows):
    errors = sum((reconstruct(part) - part).square().sum() for part in rows.split(1024))
    return float(errors / (rows - rows.mean(0)).square().sum())


def main():
    trainers = {"deeppre": with_deeppre, "sparsify": with_sparsify}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="plain text in UTF-8, of some hundred thousand words")
    parser.add_argument("--work", type=Path, required=True, help="keeps this text's activations and sparsify's weights")
    parser.add_argument("--model", default="openai-community/gpt2", help="of the GPT-2 family")
    parser.add_argument("--block", type=int, default=6)
    parser.add_argument("--units", type=int, default=12288)
    parser.add_argument("-k", type=int, default=32)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rate", type=float, default=4e-3, help="sparsify's; deeppre chooses its own")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--contenders", nargs="+", choices=trainers, default=list(trainers))
    args = parser.parse_args()
    if args.threads:
        torch.set_num_threads(args.threads)

    model = AutoModelForCausalLM.from_pretrained(args.model).eval()
    sequences = sequences_of(args.text.read_text("utf-8"), args.model)
    args.work = args.work / f"{Path(args.model).name}-block-{args.block}"
    args.work.mkdir(parents=True, exist_ok=True)
    if not (saved := args.work / "activations.npy").exists():
        np.save(saved, activations(model, args.block, sequences))
    rows = np.load(saved).reshape(len(sequences) * (CONTEXT - 1), -1)
    training, held_out = np.split(rows, [-HELD_OUT_SEQUENCES * (CONTEXT - 1)])

    splices = {name: trainers[name](training, args) for name in args.contenders}
    splices = {"nothing replaced": torch.clone, "zeros": torch.zeros_like, **splices}
    losses = {name: spliced_loss(model, args.block, sequences[-HELD_OUT_SEQUENCES:], f) for name, f in splices.items()}
    table = []
    for name, loss in losses.items():
        recovered = (losses["zeros"] - loss) / (losses["zeros"] - losses["nothing replaced"])
        unexplained = variance_unexplained(splices[name], torch.from_numpy(held_out).float())
        table.append([name, f"{unexplained:.4f}", f"{loss:.4f}", f"{recovered:.2%}"])
    print_table(["spliced in", "variance unexplained", "loss", "loss recovered"], table)


if __name__ == "__main__":
    main()
