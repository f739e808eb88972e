"""What a call costs the host once it is warm."""

from collections.abc import Sequence

from flashinfer_like.cli.bench.contenders import Contender
from flashinfer_like.cli.measuring.inputs import Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.measuring.timing import OnError, WallTimer, reported

# Few enough that a peer with a dozen launches per call does not fill the launch queue.
_CALLS_PER_BATCH = 40


def host_times(
    contenders: Sequence[Contender], shape: Shape, inputs: Inputs, repeats: int, on_error: OnError
) -> dict[str, float]:
    """Microseconds until a call returns, with no wait for the GPU."""
    calls = {}
    for contender in contenders:
        with reported(contender.name, on_error):
            calls[contender.name] = contender.bind(inputs.arguments(shape, fused=contender.fused))
    return WallTimer(inputs.device, repeats, _CALLS_PER_BATCH).measure(calls, on_error)
