"""The plan for the CPU backend."""

from flashinfer_like.dispatch.types import Device, PrefillPlan, Stage


def plan(device: Device) -> PrefillPlan:
    """One route serves every call: it never cuts a sequence, so it is batch invariant too."""
    return PrefillPlan(
        module="gdn_prefill_cpu",
        variant="default",
        route="cpu",
        stages=(Stage("prefill", launch=0, grid=(1,), threads=device.processors),),
        workspace_bytes=0,
        launch_args=(device.processors,),
    )
