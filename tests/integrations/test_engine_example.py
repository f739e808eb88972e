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
    counts = "".join(line.split("]")[0] for line in printed.splitlines() if "accepted" in line)
    assert {"0", "1", "2"} <= set(counts)


@on("cpu")
@pytest.mark.parametrize(
    ("function", "table"),
    [
        ("chunk_gated_delta_rule", "prefix_lens"),
        ("causal_conv1d", "prefix_lens"),
        ("gated_delta_rule_mtp", "token_counts"),
        ("causal_conv1d", "token_counts"),
    ],
)
def test_a_checkpoint_or_a_commit_that_is_off_by_one_is_noticed(
    target, monkeypatch, function, table
):
    right = getattr(engine_loop, function)

    def off_by_one(*args, **given):
        return right(*args, **given | ({table: given[table] + 1} if table in given else {}))

    monkeypatch.setattr(engine_loop, function, off_by_one)
    assert engine_loop.main(target.device) == 1


def test_runs_as_a_script():
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(engine_loop.__file__, run_name="__main__")
    assert stopped.value.code == 0
