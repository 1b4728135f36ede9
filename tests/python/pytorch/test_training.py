"""Gradients, fake_quantize, and torch's generators."""

import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import narrowcast
from narrowcast import SCHEMES
from narrowcast._kinds import on_torch_device
from tests.python.samples import DEVICES, bits, parts, quantize_cases

STOCHASTIC = {"rounding": "stochastic"}


@pytest.mark.parametrize("device", [None, *DEVICES])
@settings(max_examples=100)
@given(quantize_cases())
def test_fake_quantize_is_quantize_and_then_dequantize(device, case):
    x, options = case
    wanted = narrowcast.dequantize(narrowcast.quantize(x, **options))
    got = narrowcast.fake_quantize(on_torch_device(x, device) if device else x, **options)
    assert bits(got) == bits(wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_one_pass_kernels_give_the_cpus_bits(scheme, dtype):
    sizes = torch.logspace(-44, 38, 384)[:, None] if dtype != torch.float16 else 3000
    extreme = (torch.randn(384, 4096) * sizes).to(dtype)
    extreme[5], extreme[7, 3], extreme[200, 40], extreme[300, 99] = 0, torch.nan, torch.inf, -0.0
    for x in (torch.randn(384, 4096).to(dtype), extreme):
        for options in ({}, STOCHASTIC | {"seed": 5}):
            wanted = narrowcast.quantize(x, scheme, **options)
            q = narrowcast.quantize(x.cuda(), scheme, **options)
            assert (parts(q), q.counts) == (parts(wanted), wanted.counts)
            got = narrowcast.fake_quantize(x.cuda(), scheme, **options)
            assert bits(got) == bits(narrowcast.dequantize(wanted))


ROUNDINGS = {
    "convert": lambda x: narrowcast.convert(x, "bfloat16", **STOCHASTIC),
    "convert into out": lambda x: narrowcast.convert(x, "f16", out=torch.empty_like(x).half()),
    "fake_quantize": lambda x: narrowcast.fake_quantize(x, "nvfp4"),
    "there and back": lambda x: narrowcast.dequantize(
        narrowcast.quantize(x, "int4-group32"), "f16"
    ),
    "many": lambda x: narrowcast.dequantize_many(narrowcast.quantize_many([x, x], "mxfp4"))[1],
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("name", ROUNDINGS)
def test_the_gradient_passes_straight_through(name, compiles, device):
    x = torch.randn(4, 32, device=device, requires_grad=True)
    upstream = torch.randint(-9, 9, x.shape, device=device)
    function = ROUNDINGS[name]
    if compiles:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    y = function(x)
    assert 0 < (y - x).abs().max() < 1
    (y * upstream).sum().backward()
    assert torch.equal(x.grad, upstream.float())


def test_a_gradient_that_cannot_be_given_is_not_dropped_in_silence(client):
    x = torch.randn(4, 32, requires_grad=True)
    scale = torch.ones(1, requires_grad=True)
    for call in (
        lambda: narrowcast.convert(x, "int8"),
        lambda: narrowcast.convert(x, "e2m1"),
        lambda: narrowcast.quantize(x.detach(), "int8", rule=None, scale=scale),
        lambda: client.convert(x, "bf16"),
        lambda: client.dequantize(client.quantize(x, "int8")),
    ):
        with pytest.warns(UserWarning, match="no gradient"):
            call()
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("error")
            call()
    learned = replace(narrowcast.quantize(x.detach(), "int8"), scale=scale)
    for y in (narrowcast.dequantize(learned), narrowcast.fake_quantize(x, "int8", scale=scale)):
        with pytest.raises(RuntimeError, match="no gradient for its scale"):
            y.sum().backward()


@pytest.mark.parametrize("device", DEVICES)
def test_stochastic_rounding_follows_torchs_seed_and_reports_its_own(any_way, device):
    x = torch.randn(64, 32, device=device)

    def draw(seed):
        torch.manual_seed(seed)
        return [any_way.convert(x, "bf16", return_counts=True, **STOCHASTIC) for _ in range(2)]

    (first, counts), (second, _) = draw(1)
    assert [bits(y) for y, _ in draw(1)] == [bits(first), bits(second)]
    assert len({bits(first), bits(second), bits(draw(2)[0][0])}) == 3
    assert bits(narrowcast.convert(x.cpu(), "bf16", seed=counts.seed, **STOCHASTIC)) == bits(first)


@pytest.mark.gpu
def test_each_replay_of_a_graph_draws_new_noise():
    x, graph, seeds = torch.randn(64, 512, device="cuda"), torch.cuda.CUDAGraph(), set()
    with torch.cuda.graph(graph):
        results = {s: narrowcast.quantize(x, s, **STOCHASTIC) for s in ("nvfp4", "int8-channel")}
        y = narrowcast.convert(x, "bf16", **STOCHASTIC)
    for _ in range(3):
        graph.replay()
        seeds |= {bits(y), *(q.seed for q in results.values())}
        for scheme, q in results.items():
            assert parts(q) == parts(
                narrowcast.quantize(x.cpu(), scheme, seed=q.seed, **STOCHASTIC)
            )
    assert len(seeds) == 9


@pytest.mark.parametrize("device", DEVICES)
def test_shards_round_as_the_whole_does(any_way, device):
    x = torch.randn(7, 322, device=device)
    options = STOCHASTIC | {"seed": 3}
    whole = narrowcast.convert(x.cpu(), "bf16", **options)
    scaled = narrowcast.quantize(x.cpu(), "int8-channel", **options).values
    for rows in (slice(0, 3), slice(3, 7)):
        own = options | {"first_index": rows.start * 322}
        assert bits(any_way.convert(x[rows], "bf16", **own)) == bits(whole[rows])
        assert bits(any_way.quantize(x[rows], "int8-channel", **own).values) == bits(scaled[rows])
    with pytest.raises(narrowcast.InvalidArgumentError, match="first_index is -1"):
        any_way.convert(x, "bf16", first_index=-1)


@pytest.mark.parametrize("device", DEVICES)
def test_small_updates_add_up_only_with_stochastic_rounding(device):
    def train(**options):
        def step(weights):
            return narrowcast.convert(weights.float() + 2**-10, torch.bfloat16, **options)

        step = torch.compile(step, fullgraph=True, mode="reduce-overhead")
        weights = torch.ones(4096, dtype=torch.bfloat16, device=device)
        for _ in range(64):
            weights = step(weights).clone()
        return weights.float()

    assert (train() == 1).all()
    trained = train(**STOCHASTIC)
    assert trained.mean().item() == pytest.approx(1 + 2**-4, abs=0.002)
    # The same noise at each step would move an eighth of them eight times as far.
    assert trained.std().item() == pytest.approx(2**-7 * np.sqrt(64 * 7 / 64), rel=0.1)


DISTRIBUTED = """
import os, sys, narrowcast, torch, torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
rank = int(sys.argv[2])
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)
whole = torch.randn(5, 64)
torch.manual_seed(rank)
seeded = {"rounding": "stochastic", "seed": 1}
calls = [lambda x: narrowcast.convert(x, "bf16"), lambda x: narrowcast.convert(x, "bf16", **seeded)]
calls += [
    lambda x, s=s: narrowcast.fake_quantize(x, s, **seeded) for s in ("mxfp4", "nvfp4", "int8")
]
for placement in (Shard(0), Shard(1), Replicate()):
    x = distribute_tensor(whole, mesh, [placement]).requires_grad_()
    for call in calls:
        y = call(x)
        assert y.placements == x.placements and torch.equal(y.full_tensor(), call(whole))
        (gradient,) = torch.autograd.grad((y.full_tensor() * whole.round()).sum(), x)
        assert torch.equal(gradient.full_tensor(), whole.round())
    q = narrowcast.quantize(x.detach(), "nvfp4", rounding="stochastic")
    seeds = [None, None]
    dist.all_gather_object(seeds, q.seed)
    wanted = narrowcast.quantize(whole, "nvfp4", rounding="stochastic", seed=seeds[0])
    assert torch.equal(q.values.data, wanted.values.data)
    pairs = dict(narrowcast.quantize_weights({"a.weight": x}, {}, "fp8-channel"))
    wanted = dict(narrowcast.quantize_weights({"a.weight": whole}, {}, "fp8-channel"))
    assert torch.equal(pairs["a.weight_scale"], wanted["a.weight_scale"])
dist.barrier()
# Gloo's threads outlive even a destroyed group, and one that frees a tensor while Python shuts down
# aborts the process.
os._exit(0)
"""


def test_a_dtensor_gets_the_bits_of_its_whole(root, tmp_path):
    command = [sys.executable, "-c", DISTRIBUTED, tmp_path / "store"]
    ranks = [subprocess.Popen([*command, rank], cwd=root / "client/python") for rank in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
