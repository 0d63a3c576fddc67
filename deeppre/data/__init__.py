"""From the user's arrays and files to the chunks that engines train on."""

from deeppre.data.checks import require_finite
from deeppre.data.dataset import Dataset
from deeppre.data.loader import Chunk, Loader, blocks
from deeppre.data.patches.photos import photo_patches
from deeppre.data.preparation import PatchPreparation
from deeppre.data.readers import as_dataset, open_data
from deeppre.data.scaling import Scaling, choose_scaling
from deeppre.data.schema import InputSchema
from deeppre.data.split import labelled, split_rows
from deeppre.data.spool import code_budget
from deeppre.data.statistics import Statistics, measure
from deeppre.data.tables.encoding import TableEncoding

__all__ = [
    "Chunk",
    "Dataset",
    "InputSchema",
    "Loader",
    "PatchPreparation",
    "Scaling",
    "Statistics",
    "TableEncoding",
    "as_dataset",
    "blocks",
    "choose_scaling",
    "code_budget",
    "labelled",
    "measure",
    "open_data",
    "photo_patches",
    "require_finite",
    "split_rows",
]
