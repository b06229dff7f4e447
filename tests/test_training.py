import pytest
import torch
from torch import nn

from outfold.backbones.backbone import Backbone
from outfold.training import device, gpu
from outfold.training.network import Network
from outfold.training.optimizer import Optimizer
from outfold.training.recipe import Recipe


class OneLayer(Network):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 4)

    def matrices(self):
        return [self.layer.weight]


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_matrices_held_in_bf16_get_the_updates_of_float32_ones(precision, name):
    results = []
    for chosen in ("float32", "bfloat16"):
        precision(chosen)
        torch.manual_seed(0)
        network = OneLayer()
        before = network.layer.weight.detach().clone()
        # Each step is far too small to move a bf16 weight.
        optimizer = Optimizer(network, Recipe(model="any", optimizer=name, lr=1e-5))
        with optimizer.halving():
            for size in (0.1, 4.0, 1.0):  # Below and above the clipping norm.
                for weight in network.parameters():
                    weight.grad = (size * torch.randn(weight.shape)).bfloat16().to(weight.dtype)
                optimizer.step(1.0)
        results.append(network.layer.weight.detach() - before)
    assert results[0].abs().mean() > 1e-6
    torch.testing.assert_close(*results, atol=1e-7, rtol=0.01)


@pytest.fixture
def fresh_device():
    def forget():
        device.hardware.cache_clear()
        device.gpu_problem.cache_clear()

    forget()
    yield
    forget()


@pytest.mark.parametrize(("is_listed", "cause"), [(True, "no kernel image"), (False, "Update the driver")])
def test_a_gpu_that_torch_cannot_use_counts_as_none(fresh_device, monkeypatch, capfd, is_listed, cause):
    def fail(*arguments, **keywords):
        raise RuntimeError("no kernel image is available")

    for module in (device, gpu):
        monkeypatch.setattr(module, "has_gpu_driver", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_listed)
    monkeypatch.setattr(torch, "ones", fail)
    assert not gpu.has_usable_gpu()
    assert device.hardware().device.type == "cpu"
    assert cause in capfd.readouterr().err


def test_memory_that_torch_keeps_for_reuse_counts_as_free(monkeypatch):
    for name, value in {"mem_get_info": (10, 100), "memory_reserved": 80, "memory_allocated": 30}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    assert device.free_gpu_memory() == (60, 100)


def test_loading_a_backbone_leaves_every_devices_random_numbers_alone(checkpoint, monkeypatch):
    folder, gpu_seeds = checkpoint(), []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", gpu_seeds.append)
    before = torch.get_rng_state()
    Backbone(folder, "bert").stack(0, 3)
    assert torch.equal(torch.get_rng_state(), before)
    assert not gpu_seeds
