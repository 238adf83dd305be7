"""The compiled kernels against their definitions in PyTorch."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from dbnn_ros.stream.kernels import compiled, plain

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler, so no compiled kernels")
SHAPES = [(1, 1), (1, 7), (5, 1), (23, 37)]


def tracks(count, shape):
    """Some lead far outside the picture."""
    return torch.cat([0.7 * torch.randn(count, 2, *shape), torch.rand(count, 1, *shape)], dim=1)


def same(name, *arguments):
    torch.testing.assert_close(
        *(getattr(form, name)(*arguments) for form in (compiled, plain)), atol=3e-4, rtol=1e-4
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_sharpen_and_compose(shape):
    same("sharpen", torch.randn(4, *shape[::-1]).mT, 0.2)
    same("compose", tracks(3, shape), tracks(1, shape)[0])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("past, fresh, scores", [(0, 1, 0), (3, 1, 1), (2, 0, 2), (1, 4, 1)])
def test_mix(shape, past, fresh, scores):
    members = list(6 * torch.randn(past + fresh, 5 + scores, *shape))
    same("mix", members, tracks(past, shape), torch.rand(past + fresh).add(0.1), 5, 1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [(37, 23), (148, 91), (9, 5)])
@pytest.mark.parametrize("scale", [3, 20])
def test_expand(shape, size, scale):
    same("expand", scale * torch.randn(6, *shape), 1.3, (1, 4), size, True)


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("plane", [0, 2, 3])
def test_what_is_no_number_stays_so(bad, plane):
    member = torch.randn(4, 8, 40)
    member[plane, 3, 17] = bad
    assert not compiled.mix([member], torch.empty(0), torch.ones(1), 3, 0.0).isfinite().all()


def test_maps_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match="changes its shape"):
        compiled.mix([torch.ones(3, 4, 4), torch.ones(3, 2, 2)], torch.empty(0), torch.ones(2), 3, 0.0)


def test_a_stream_is_the_same_with_no_compiled_kernels(novel, frames, monkeypatch):
    assert compiled.kernels_for(torch.ones(1)) is compiled

    def run():
        steps = map(novel.fork(pass_probability=0.3).step, frames)
        return np.array([(p.confidence, p.epistemic, p.novelty, p.support) for p in steps])

    fast = run()
    monkeypatch.setattr(compiled, "library", lambda: None)
    np.testing.assert_allclose(fast, run(), atol=1e-3)


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_threads_that_share_the_rows_change_no_bit(threads, monkeypatch):
    members, flows = list(torch.randn(3, 6, 133, 21)), tracks(2, (133, 21))

    def results(count):
        monkeypatch.setattr(torch, "get_num_threads", lambda: count)
        mixed = compiled.mix(members, flows, torch.ones(3), 5, 0.0)
        return mixed, *compiled.expand(members[0], 1.3, (1,), (50, 301), True)

    assert all(map(torch.equal, results(1), results(threads)))


def test_a_stream_is_the_same_with_its_flow_on_another_thread(novel, frames, monkeypatch):
    """The black frame is a fault, which is found while its flow is under way."""
    clip = [*frames[:4], np.zeros_like(frames[0]), *frames[4:]]

    def run(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        return np.array([(p.hazard, p.support) for p in map(novel.fork().step, clip)])

    np.testing.assert_array_equal(run(1), run(2))


def test_without_the_library_the_plain_kernels_run(monkeypatch):
    monkeypatch.setattr(compiled, "find_spec", lambda _: None)
    monkeypatch.setattr(compiled, "library", compiled.library.__wrapped__)
    assert compiled.kernels_for(torch.zeros(1)) is plain


def test_work_is_still_shared_out_once_the_main_thread_has_ended():
    """A program may leave its camera loop to another thread. Python then closes every pool."""
    program = """
import threading
from dbnn_ros.util.threads import in_background

def loop():
    threading.main_thread().join()
    print(in_background(lambda: 7).result())

threading.Thread(target=loop).start()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.stdout == "7\n", done.stderr
