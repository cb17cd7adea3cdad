from dataclasses import replace

import numpy as np
import pytest
import torch

import latentda as lda
from latentda.training import data
from latentda.training.fit import split_by_case

PAPER = {"autoencoder_epochs": 1, "regressor_epochs": 1, "epoch_batches": 3, "width": 16}


@pytest.fixture
def single(quick):
    return lda.OACAE(**quick | {"folds": 1})


def fit(*arguments, **settings):
    return lda.fit(*arguments, progress=False, device="cpu", **settings)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.surrogate.state_dict(), second.surrogate.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("folds", [1, 4])
def test_splits_are_by_case(folds):
    splits = split_by_case(23, lda.OACAE(folds=folds), seed=0)
    for training, held_out in splits:
        assert sorted([*training, *held_out]) == list(range(23))
    assert len({run for _, held_out in splits for run in held_out}) == (5 if folds == 1 else 23)


def test_scaling_is_learnt_from_the_training_cases_alone(runs, single):
    training, held_out = split_by_case(len(runs), single, seed=0)[0]
    shifted = replace(runs, read_run=lambda case: runs.read_run(case) + 5 * (case in held_out))
    expected = np.mean([runs.read_run(case) for case in training], (0, 1)).ravel()
    np.testing.assert_allclose(fit(shifted, single).surrogate.readout.mean, expected, atol=1e-4)


def test_a_killed_training_resumes_to_the_same_model(runs, single, tmp_path):
    def kill_in_refinement(losses):
        logged.append(losses)
        if sum("main/refinement/train_loss" in each for each in logged) == 3:
            raise MemoryError

    logged, resumed_log = [], []
    with pytest.raises(MemoryError):
        fit(runs, single, checkpoints=tmp_path, log=kill_in_refinement)
    resumed = fit(runs, single, checkpoints=tmp_path, log=resumed_log.append)

    assert len(resumed_log) == 2
    assert_same_weights(resumed, fit(runs, single))
    other_seed = fit(runs, single, checkpoints=tmp_path, seed=1)
    assert not other_seed.surrogate.regressor.mix.equal(resumed.surrogate.regressor.mix)


def test_streaming_from_disk_trains_the_same_network(runs, monkeypatch):
    in_memory = fit(runs, lda.PaperOACAE(**PAPER))
    monkeypatch.setattr(data, "FEATURES_IN_MEMORY", 0)
    assert_same_weights(fit(runs, lda.PaperOACAE(**PAPER)), in_memory)


@pytest.mark.parametrize("shape", [(37,), (21, 21), (48, 100), (5, 6, 7)])
@pytest.mark.parametrize("recipe", [lda.PaperCAE, lda.OACAE])
def test_any_grid_and_any_number_of_fields_and_parameters(shape, recipe):
    grid = lda.Grid(tuple(np.linspace(0, 1, size) for size in reversed(shape)))
    values = np.random.default_rng(0).uniform(-1, 1, (12, 3))
    fields = (values[:, None, :, None] * np.cos(grid.points.sum(1))).astype("f4")
    parameters = dict(zip("abc", values.T, strict=True)) | {"gravity": np.full(12, 9.81)}
    steady = lda.Snapshots(tuple("abcdefghijkl"), ("p", "q", "r"), grid, parameters, None, fields.__getitem__)

    model = fit(steady, recipe(**PAPER, folds=1, refine=False))

    assert model.predict({"a": 0, "b": 0, "c": 0}).to_xarray().r.shape == (1, *shape)
    assert model.space.fixed == {"gravity": 9.81}
    with pytest.raises(lda.InputError, match=r"gravity was 9\.81 in every training run"):
        model.predict({"a": 0, "b": 0, "c": 0, "gravity": 1.6})


def test_a_mesh_with_solid_cells_and_runs_of_their_own_times(runs_of, quick, tmp_path):
    def awkward(count, seed):
        fine = runs_of(count, seed, frames=41)
        random, solid = np.random.default_rng(seed), np.arange(len(fine.domain.points)) < 5
        frames = [
            np.r_[0, np.arange(3, random.choice([30, 38]), 4) + random.integers(3)] for _ in range(count)
        ]
        return replace(
            fine,
            domain=lda.Mesh(fine.domain.points),
            times=tuple(fine.times[0][each] for each in frames),
            read_run=lambda case: np.where(solid, np.nan, fine.read_run(case)[frames[case]]).astype("f4"),
        )

    fit(awkward(48, seed=0), lda.OACAE(**quick)).save(tmp_path / "model")
    model, unseen = lda.load(tmp_path / "model"), awkward(30, seed=1)
    table = lda.evaluate(
        model, unseen, None, lda.ObservationDesign(times=[0.3, 0.6], noise_std=0.01)
    ).to_pandas()

    assert table.error.mean() < 1
    assert table.covered.mean() > 0.75
    assert np.isnan(model.predict(unseen.parameters).read_run(0)).any((0, 1)).sum() == 5
    with pytest.raises(lda.InputError, match="need a grid"):
        fit(unseen, "paper_oacae")


def test_best_keeps_the_model_that_calibrates_better(runs, quick):
    model = fit(runs, lda.Best(network=lda.OACAE(**quick), pod_gpr=lda.PodGpr(modes=8)))
    errors = {name: model.record["metrics"][f"calibration_error/{name}"] for name in ("oacae", "pod_gpr")}
    assert model.record["surrogate"] == min(errors, key=errors.get)
    assert max(errors.values()) < 0.02


def test_bad_requests(runs):
    with pytest.raises(lda.InputError, match="has 3 usable runs"):
        fit(runs.select(range(3)))
    with pytest.raises(lda.InputError, match=r"surrogate\.width is 0"):
        fit(runs, lda.OACAE(width=0))
    with pytest.raises(lda.InputError, match="No parameter varies"):
        fit(replace(runs, parameters={"speed": np.ones(len(runs))}))
    with pytest.raises(lda.InputError, match="seed is -1"):
        fit(runs, seed=-1)
    with pytest.raises(lda.InputError, match="unknown precision"):
        fit(runs, precision="half")


def test_a_repeated_run_cannot_vouch_for_its_twin(runs, single):
    twice = replace(runs.select([*range(48), *range(48)]), cases=tuple(map(str, range(96))))
    model = fit(twice, single)
    assert model.record["left_out"]["50"] == "it repeats the parameters of case 2"
    assert_same_weights(model, fit(runs, single))


def test_frames_that_adaptive_steps_have_shifted_are_one_frame(runs, single):
    shifted = tuple(times + 1e-3 * (case % 3 == 0) for case, times in enumerate(runs.times))
    model = fit(replace(runs, times=shifted), single)
    np.testing.assert_array_equal(model.layout.times, runs.times[0])
    assert model.held_out.store.present.all()


def test_a_field_that_never_varies_is_no_misfit(runs, unseen, quick, sensors):
    def with_constants(snapshots):
        def read_run(case):
            run = snapshots.read_run(case)
            return np.concatenate([run, 0 * run + np.array([[101325.1], [0]], "f4")], 1)

        return replace(snapshots, fields=("u", "v", "p", "w"), read_run=read_run)

    model = fit(with_constants(runs), lda.OACAE(**quick))
    design = lda.ObservationDesign(sensors, noise_std={"u": 0.01, "v": 0.01, "p": 0, "w": 0})
    twin = lda.evaluate(model, with_constants(unseen.select(range(10))), None, design)
    assert "misfit" not in str(twin.calibration)
    assert np.isfinite(list(model.record["metrics"].values())).all()
