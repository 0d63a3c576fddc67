from types import SimpleNamespace

import pytest

from deeppre.cpus import HostShare, sharing_host


@pytest.mark.parametrize(
    "share, device", [(HostShare(), 1), (HostShare(0, 4, 4), 0), (HostShare(2, 4, 4), 2), (HostShare(3, 4, 4), 0)]
)
def test_the_ranks_on_a_host_take_its_devices_in_turn(monkeypatch, share, device):
    """PyTorch is made to report three devices, of which the user has chosen the second."""
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("triton")
    from deeppre.engines.cuda.device import Gpu

    chosen = [1]
    about = SimpleNamespace(major=9, minor=0, multi_processor_count=132, shared_memory_per_block_optin=2**17)
    mocks = {"device_count": lambda: 3, "set_device": chosen.append, "current_device": lambda: chosen[-1]}
    for name, mock in (mocks | {"get_device_properties": lambda _: about, "Stream": lambda _: None}).items():
        monkeypatch.setattr(torch.cuda, name, mock)
    with sharing_host(share):
        assert Gpu().torch_device.index == device
