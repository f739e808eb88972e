import runpy

import pytest

from examples import engine_loop
from harness.targets import EVERY_BACKEND, on


@on(*EVERY_BACKEND)
def test_every_request_matches_the_reference(target, capsys, monkeypatch):
    # The example then also proves that no two sequences collide on a slot.
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    assert engine_loop.main(target.device) == 0
    printed = capsys.readouterr().out
    for line in ("prefill [37, 163], decode 0", "prefill [69, 21], decode 3", "256 from the cache"):
        assert line in printed


@on("cpu")
def test_a_checkpoint_at_the_wrong_position_is_noticed(target, monkeypatch):
    prefill = engine_loop.chunk_gated_delta_rule

    def off_by_one(*args, prefix_lens, **kwargs):
        return prefill(*args, prefix_lens=prefix_lens + 1, **kwargs)

    monkeypatch.setattr(engine_loop, "chunk_gated_delta_rule", off_by_one)
    assert engine_loop.main(target.device) == 1


def test_runs_as_a_script():
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(engine_loop.__file__, run_name="__main__")
    assert stopped.value.code == 0
