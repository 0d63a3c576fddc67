"""The release-0.2 files stand for what its users have saved. `write_files` made them: never run it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import deeppre
from deeppre import RBM, PatchFeatures, SparseAutoencoder, Stack
from deeppre.store.checkpoint import read_checkpoint

HERE = Path(__file__).parent
CHECKPOINT, ANSWERS = HERE / "release-0.2.checkpoint", HERE / "release-0.2.json"
CODES = np.arange(160).reshape(40, 4) ** 2 % 7 % [2, 3, 4, 5]
IMAGES = (np.arange(360).reshape(10, 6, 6) ** 2 % 251).astype(np.uint8)
INPUTS = {"softmax": CODES, "finetuned": CODES, "features": IMAGES}
SHORT = {"n_iter": 6, "batch_size": 10, "precision": "float32", "random_state": 0}


def tempered_run(**options):
    stack = Stack([None, 5, 3], model="rbm", visible="softmax", n_temperatures=3, n_chains=8, **SHORT, **options)
    return stack.fit(CODES, sample_weight=1 + np.arange(40) % 3)


def write_files():
    def stop(record):
        if record["task"] == "Layer 2" and record["step"] > 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tempered_run(checkpoint=CHECKPOINT, checkpoint_seconds=0, callback=stop)
    patches = {"size": 3, "count": 100, "normalize_contrast": True, "whiten": True, "precision": "float32"}
    models = {
        "softmax": RBM(3, visible="softmax", **SHORT).fit(CODES),
        "finetuned": tempered_run().finetune(CODES),
        "features": PatchFeatures(SparseAutoencoder(4, **SHORT), threshold=0.5, random_state=0, **patches).fit(IMAGES),
    }
    for name, model in models.items():
        model.save(HERE / f"release-0.2-{name}.h5")
    answers = {name: answers_of(name) for name in INPUTS} | {"run": tempered_run().transform(CODES[:3])}
    ANSWERS.write_text(json.dumps(answers, default=np.ndarray.tolist) + "\n")


def answers_of(name):
    model = deeppre.load(HERE / f"release-0.2-{name}.h5")
    methods = (method for method in ("transform", "reconstruction_error", "log_likelihood") if hasattr(model, method))
    return {method: getattr(model, method)(INPUTS[name][:3]) for method in methods}


@pytest.mark.parametrize("name", INPUTS)
def test_a_model_gives_the_answers_that_it_gave(name):
    answers = answers_of(name)
    for method, expected in json.loads(ANSWERS.read_text())[name].items():
        np.testing.assert_allclose(answers[method], expected, rtol=1e-4, atol=1e-5, err_msg=method)


def test_a_checkpoint_of_format_2_resumes_to_the_unbroken_runs_result(tmp_path):
    first, second = read_checkpoint(CHECKPOINT).tasks
    assert first.final and second.live
    steps, path = [], shutil.copy(CHECKPOINT, tmp_path)
    resumed = tempered_run(checkpoint=path, resume=True, callback=lambda record: steps.append(record["step"]))
    assert min(steps) > second.live.steps
    np.testing.assert_allclose(resumed.transform(CODES[:3]), json.loads(ANSWERS.read_text())["run"], atol=1e-3)
