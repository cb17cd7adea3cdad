"""The GPU path: against the CPU where there is a GPU, and on a stand-in device where there is none."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import latentda as lda
from latentda.workflows import request

ELSEWHERE = torch.device("meta")
METHODS = [
    lda.Adam(),
    lda.GaussNewton(),
    lda.PlainAdam(iterations=8),
    lda.EnKF(members=8),
    lda.ESMDA(members=8, iterations=2),
    lda.MCMC(iterations=8),
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
aten = torch.ops.aten


class Remote(torch.Tensor):
    """Holds real values, but like a CUDA tensor claims another device and refuses to meet CPU tensors."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        remote = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=ELSEWHERE
        )
        remote.values_held = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()


def dispatch(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    remote = any(isinstance(tensor, Remote) for tensor in tensors)
    if remote and func not in (aten.copy_.default, aten._to_copy.default):
        operands = [args[0], *args[2:3]] if func in (aten.index.Tensor, aten.index_put_.default) else tensors
        if any(not isinstance(tensor, Remote) and tensor.ndim for tensor in operands):
            raise RuntimeError(f"{func} got tensors on two devices")
    plain_args, plain_kwargs = tree_map_only(Remote, lambda tensor: tensor.values_held, (args, kwargs))
    if kwargs.get("device") is not None:
        remote, plain_kwargs = kwargs["device"] == ELSEWHERE, plain_kwargs | {"device": torch.device("cpu")}
    result = func(*plain_args, **plain_kwargs)
    if func._schema.is_mutable:
        return args[0]
    return tree_map_only(torch.Tensor, Remote, result) if remote else result


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})


class Constructors(TorchFunctionMode):
    """These make tensors without passing through the dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == ELSEWHERE:
            return func(*args, **kwargs | {"device": "cpu"}).to(ELSEWHERE)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(
                torch.tensor(part, dtype=torch.long) if isinstance(part, list) else part for part in index
            )
            values = [
                args[0].new_full((), value) if isinstance(value, float | int) else value for value in args[2:]
            ]
            args = (args[0], index, *values)
        return func(*args, **kwargs)


def test_the_stand_in_device_catches_a_stray_tensor():
    with Constructors(), Factories(), pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=ELSEWHERE) + torch.ones(2)


def scenario(name, table):
    broken = table.assign(u=table.u.where(table.x != 0.4, 9))
    return {
        "given noise": (lda.read_observations(table, 0.01), {}),
        "broken, noise unknown": (
            lda.read_observations(broken),
            {"priors": {"width": {"median": 0.2, "log_std": 0.3}}},
        ),
        "correlated, between frames": (
            lda.read_observations(
                table[table.time < 1].eval("time = time + 0.05"), 0.1, correlation_length=0.2
            ),
            {},
        ),
        "plain": (lda.read_observations(table, 5), {"cost": "plain", "background": {"speed": 0.4}}),
        "operator": (
            lda.DerivedObservations(lambda f: f["u"].mean((2, 3)), np.full(5, 0.2), noise_std=0.05),
            {},
        ),
    }[name]


@pytest.mark.parametrize(
    ("method", "name"),
    [(method, "given noise") for method in METHODS]
    + [
        (METHODS[0], name)
        for name in ("broken, noise unknown", "correlated, between frames", "plain", "operator")
    ],
    ids=str,
)
@pytest.mark.parametrize("device", ["stand-in", pytest.param("cuda", marks=needs_gpu)])
def test_another_device_gives_the_cpus_result(model, measure, monkeypatch, method, name, device):
    observations, settings = scenario(name, measure()[0])
    expected = lda.calibrate(model, observations, method=method, device="cpu", **settings)
    if device == "cuda":
        result = lda.calibrate(model, observations, method=method, device="cuda", **settings)
    else:
        monkeypatch.setattr(request, "resolve_device", lambda _: ELSEWHERE)
        with Constructors(), Factories():
            result = lda.calibrate(replace(model), observations, method=method, **settings)
    width = expected.upper - expected.lower
    assert (abs(result.estimate - expected.estimate) < 0.2 * width).all()
    np.testing.assert_allclose(result.upper - result.lower, width, rtol=0.2)


@needs_gpu
@pytest.mark.parametrize("recipe", ["network", "pod_gpr"])
def test_a_model_trained_on_the_gpu_loads_on_the_cpu_and_is_as_good(runs, quick, recipe, tmp_path):
    chosen = lda.OACAE(**quick) if recipe == "network" else lda.PodGpr()
    on_cpu, on_gpu = (lda.fit(runs, chosen, device=device, progress=False) for device in ("cpu", "cuda"))
    on_gpu.save(tmp_path / "model")
    assert lda.load(tmp_path / "model").surrogate.readout.mean.is_cpu
    assert on_gpu.record["metrics"]["relative_l2"] < 2 * on_cpu.record["metrics"]["relative_l2"]
