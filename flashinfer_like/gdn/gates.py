"""The rules on the forms of GDN's gates, which prefill and its backward pass share."""

from flashinfer_like._core.call import Call


def check_gates(call: Call) -> int:
    """Refuse a fused option that lacks its tensors, or the reverse. Returns the `gate_mode`."""
    if raw := call.options["use_gate_in_kernel"]:
        call.require("use_gate_in_kernel=True", "g", "a_log", "dt_bias")
    else:
        call.forbid("use_gate_in_kernel=True", "a_log", "dt_bias")
    if call.options["beta_is_logit"]:
        call.require("beta_is_logit=True", "beta")
    return 2 if raw else int(call.options["gate_domain"] == "log")
