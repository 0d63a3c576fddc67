"""Files that any format refuses: damaged ones, models, and those that claim more than memory holds."""

from dataclasses import dataclass
from pathlib import Path

from deeppre.data.dataset import Dataset
from deeppre.data.memory import available_memory, fits_in_memory
from deeppre.errors import UsageError

# A sample's share of the buffers and weights of even a tiny layer. Narrower data than WIDE needs no check.
BYTES_PER_FEATURE, WIDE = 256, 2**20


def is_a_model(path: Path, is_ours: bool = True) -> UsageError:
    return UsageError(
        f"{path} is a {'deeppre ' * is_ours}model, not data. Give a file of samples; MODEL comes before DATA."
    )


def require_memory(n_bytes: int, name: str) -> None:
    if not fits_in_memory(n_bytes):
        raise UsageError(
            f"{name} claims {n_bytes / 1e6:,.0f} MB of memory, but {available_memory() / 1e6:,.0f} MB are free. "
            "If it is not damaged, save it in parts or with fewer features."
        )


def require_possible_width(dataset: Dataset) -> None:
    if dataset.shape[1] > WIDE:
        require_memory(BYTES_PER_FEATURE * dataset.shape[1], f"{dataset.name}, with {dataset.shape[1]:,} features,")


@dataclass
class DamageReport:
    """Names the file in whatever error a library's parser raises within the block."""

    path: Path
    title: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, UsageError):
            raise UsageError(
                f"{self.path} cannot be read as {self.title} ({error}). If it is truncated or damaged, copy or write "
                "it again; if a program is writing it, wait until that ends."
            ) from error
