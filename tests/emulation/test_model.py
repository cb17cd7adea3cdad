import json
from dataclasses import replace

import numpy as np
import pytest

import latentda as lda
from latentda.emulation.store import RunStore
from latentda.training.metrics import RelativeL2

POINT = {"speed": [0.4, 0.6], "width": 0.2}


@pytest.fixture
def folder(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def test_predicts_unseen_runs_as_well_as_it_claims(model, unseen):
    predicted, error = model.predict(unseen.parameters), RelativeL2()
    for case in range(len(unseen)):
        error.add(predicted.read_run(case), unseen.read_run(case))
    assert error.compute() < min(0.01, 2 * model.record["metrics"]["relative_l2"])


def test_predicts_between_frames(model, runs_of):
    finer = runs_of(1, seed=3, frames=9)
    predicted = model.predict(finer.parameters, times=finer.times[0])
    np.testing.assert_allclose(predicted.read_run(0), finer.read_run(0), atol=0.06)


def test_refuses_to_extrapolate_unless_asked(model):
    with pytest.raises(lda.InputError, match="speed is 40, but the model was trained on"):
        model.predict({"speed": 40, "width": 0.2})
    assert len(model.predict({"speed": 1.2, "width": 0.2}, extrapolate=True)) == 1
    with pytest.raises(lda.InputError, match="no value for width"):
        model.predict({"speed": 0.4})


def test_a_reloaded_model_predicts_and_calibrates_the_same(model, folder, unseen, sensors):
    loaded, design = lda.load(folder), lda.ObservationDesign(sensors, noise_std=0.01)
    np.testing.assert_array_equal(loaded.predict(POINT).read_run(1), model.predict(POINT).read_run(1))
    first, second = (
        lda.evaluate(each, unseen.select([0]), None, design).calibration for each in (model, loaded)
    )
    np.testing.assert_allclose(second.upper, first.upper, rtol=1e-6)
    assert sorted(file.suffix for file in folder.iterdir()) == [".json", ".npy", ".safetensors"]


def test_overwriting_needs_consent_and_spares_other_files(model, folder):
    (folder / "notes.txt").write_text("mine")
    other = replace(model, coefficients=None)
    with pytest.raises(lda.InputError, match="already exists"):
        other.save(folder)
    other.save(folder, overwrite=True)
    assert lda.load(folder).coefficients is None
    assert (folder / "notes.txt").read_text() == "mine"
    assert len(list(folder.iterdir())) == 4


def test_a_failed_overwrite_leaves_the_old_model_whole(model, folder, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(RunStore, "write", full_disk)
    with pytest.raises(OSError, match="No space"):
        replace(model, coefficients=None).save(folder, overwrite=True)
    assert lda.load(folder).coefficients is not None


@pytest.mark.parametrize("pattern", ["*.json", "*.npy", "*.safetensors"])
def test_a_truncated_file_is_named_as_damage(folder, pattern):
    (file,) = folder.glob(pattern)
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(lda.InputError, match="is damaged"):
        lda.load(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    manifest = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(lda.InputError, match="Upgrade latentda"):
        lda.load(folder)


def test_a_changed_run_is_named_as_damage(folder, unseen):
    (file,) = folder.glob("*.npy")
    runs = np.load(file, mmap_mode="r+")
    runs[7, 2, 100] += 1
    runs.flush()
    with pytest.raises(lda.InputError, match="is damaged"):
        lda.evaluate(lda.load(folder), unseen.select([0]))


def test_a_loaded_model_outlives_the_overwriting_of_its_folder(model, folder, unseen):
    loaded = lda.load(folder)
    replace(model, coefficients=None).save(folder, overwrite=True)
    assert lda.evaluate(loaded, unseen.select([0])).summary().error["mean"] < 0.5
