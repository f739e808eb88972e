"""The plan for the backward pass with per-channel gates."""

from flashinfer_like.dispatch import backward, kda, types
from flashinfer_like.dispatch.kda.tiling import ring
from flashinfer_like.dispatch.types import BackwardPlan, Device, PrefillShape, UseCp


def plan_backward(
    shape: PrefillShape,
    device: Device,
    write_gate: bool,
    use_cp: UseCp = False,
    cp_chunk_len: int | None = None,
    batch_invariant: bool = False,
    raw_gates: bool = False,
    reverse_only: bool = False,
) -> BackwardPlan:
    """Choose the module and tiling, or raise. The options are the forward call's."""
    kda.check_call(shape, device, use_cp, cp_chunk_len)
    if device.arch == "cpu":
        return types.cpu_backward("kda_backward_cpu", device)
    if batch_invariant or not kda.can_cut(shape):
        use_cp = False
    figures = backward.tuning_for(device.tuning.kda_scans, shape)
    operation, route = "gdn2_backward" if write_gate else "kda_backward", (use_cp, cp_chunk_len)
    arguments = backward.plan_scans(operation, shape, device, figures, *route, reverse_only)
    rows = shape.value_dim >> arguments.split_values
    preparers, slots = ring(shape.key_dim, rows, write_gate, device.planned_arch())
    return BackwardPlan(
        "kda_backward_cuda",
        f"{shape.dtype}_k{shape.key_dim}",
        backward.windows_workspace(shape, arguments, raw_gates * shape.key_dim),
        arguments._replace(preparers=preparers, slots=slots),
    )
