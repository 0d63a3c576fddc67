"""breadth.py's jobs that are a process each: a command or a script of deeppre's, and the script that does without it.

Both run in the folder of the inputs. `{hidden}` and the like are the fields of the size.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    ours: str  # "deeppre ...", or Python
    peer: str
    theirs: str
    compiles: bool = True  # so it is also timed with an empty kernel cache
    sized: bool = True


NUMPY = "import numpy as np\n"
ROWS = NUMPY + "x = np.load('rows.npy')\n"
TRAINING = "--epochs {epochs} --batch-size {batch} --seed 0 --out out.h5 --force"
TO_ARRAY = "--out out.npy --force"
FIT_RBM = "{kind}({{hidden}}, n_iter={{epochs}}, batch_size={{batch}}).fit(x)"
SKLEARN_RBM = (
    ROWS + "import pickle, sklearn.neural_network as nn\n"
    f"pickle.dump({FIT_RBM.format(kind='nn.BernoulliRBM')}, open('out.pickle', 'wb'))"
)
SKLEARN_CLASSIFIER = (
    ROWS + "import pickle, sklearn.neural_network as nn\n"
    "model = nn.MLPClassifier(hidden_layer_sizes=({hidden}, {hidden} // 2), max_iter={epochs}, batch_size={batch})\n"
    "pickle.dump(model.fit(x, np.load('labels.npy')), open('out.pickle', 'wb'))"
)
LAYERS = """
def through(x, prefix=''):
    for n in range(1, len(model['units']) + 1):
        x = 1 / (1 + np.exp(-model[prefix + 'bias%d' % n] - x @ model[prefix + 'weights%d' % n]))
    return x
"""


def with_numpy(model, work):
    return f"{ROWS}model = dict(np.load('{model}.npz')){LAYERS}{work}"


ENCODE = with_numpy("stack", "np.save('out.npy', through(x))")
GIBBS = """x, random = x[:64], np.random.default_rng(0)
for _ in range(200):
    for prefix in '', 'decoder_':
        x = through(x, prefix)
        x = (random.random(x.shape, np.float32) < x).astype(np.float32)
np.save('out.npy', x)"""
PATCHES = """import h5py, PIL.Image
from sklearn.feature_extraction.image import extract_patches_2d
x = extract_patches_2d(np.asarray(PIL.Image.open('photo.png'), np.float32), ({side}, {side}), max_patches={patches})
x -= x.mean((1, 2), keepdims=True)
x *= 0.4 / (3 * x[:16384].std())
x += 0.5
h5py.File('out.h5', 'w')['x'] = x.clip(0.1, 0.9, out=x)"""
PCA = """from sklearn.decomposition import PCA
print(((through(through(x), 'decoder_') - x) ** 2).mean(), PCA({hidden} // 2).fit(x).explained_variance_ratio_.sum())"""
PICTURE = """from matplotlib.figure import Figure
figure = Figure()
figure.subplots().imshow(np.load('stack.npz')['weights1'])
figure.savefig('out.png')"""
DRAWING = {"peer": "floor: one imshow", "theirs": NUMPY + PICTURE}

JOBS = {
    "import deeppre.Stack": Job(
        "from deeppre import Stack", "scikit-learn", "import sklearn.neural_network", compiles=False, sized=False
    ),
    "script that fits": Job(
        f"{ROWS}import deeppre\n{FIT_RBM.format(kind='deeppre.RBM')}.save('out.h5')", "scikit-learn", SKLEARN_RBM
    ),
    "deeppre --help": Job("deeppre --help", "floor: import click", "import click", compiles=False, sized=False),
    "deeppre inspect DATA": Job(
        "deeppre inspect rows.npy", "floor: NumPy", ROWS + "print(x.min(0), x.max(0), x.var(0))", compiles=False
    ),
    "deeppre inspect MODEL": Job(
        "deeppre inspect stack.h5",
        "floor: h5py",
        "import h5py; h5py.File('stack.h5').visit(print)",
        compiles=False,
        sized=False,
    ),
    "deeppre patches": Job(
        "deeppre patches photo.png --size {side} --count {patches} --out out.h5 --force",
        "scikit-learn",
        NUMPY + PATCHES,
    ),
    "deeppre pretrain": Job(
        f"deeppre pretrain rows.npy --model rbm --layers auto,{{hidden}} {TRAINING}", "scikit-learn", SKLEARN_RBM
    ),
    "deeppre finetune": Job(
        f"deeppre finetune stack.h5 rows.npy --label labels.npy {TRAINING}", "scikit-learn", SKLEARN_CLASSIFIER
    ),
    "deeppre encode": Job(f"deeppre encode stack.h5 rows.npy {TO_ARRAY}", "NumPy", ENCODE),
    "deeppre score": Job(
        f"deeppre score stack.h5 rows.npy {TO_ARRAY}",
        "NumPy",
        with_numpy("stack", "np.save('out.npy', ((through(through(x), 'decoder_') - x) ** 2).sum(1))"),
    ),
    "deeppre predict": Job(
        f"deeppre predict classifier.h5 rows.npy {TO_ARRAY}",
        "NumPy",
        with_numpy("classifier", "np.save('out.npy', through(x).argmax(1))"),
    ),
    "deeppre sample": Job(
        f"deeppre sample rbm.h5 --count 64 --steps 200 {TO_ARRAY}", "NumPy", with_numpy("rbm", GIBBS)
    ),
    "deeppre evaluate": Job("deeppre evaluate stack.h5 rows.npy", "scikit-learn", with_numpy("stack", PCA)),
    "deeppre export": Job(
        "deeppre export stack.h5 --out out.onnx --force",
        "floor: onnx copies it",
        "import onnx; onnx.save(onnx.load('stack.onnx'), 'out.onnx')",
        compiles=False,
        sized=False,
    ),
    "deeppre report": Job("deeppre report stack.h5 --out out.html --force", **DRAWING, compiles=False, sized=False),
}
