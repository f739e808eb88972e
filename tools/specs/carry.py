"""What carries a state from one rank's slice of the tokens to the next."""

from flashinfer_like.carry.signatures import FOLD, LOCATE
from flashinfer_like.dispatch.carry import NoArgs
from generator.spec import DType
from specs._modules import cpu_module, cuda_module

SPECS = {}
for _name, _signature in ("locate", LOCATE), ("fold", FOLD):
    _module, _folder = f"carry_{_name}", f"carry/{_name}"
    SPECS[f"{_module}_cpu"] = cpu_module(
        f"{_module}_cpu", "carry", _signature, f"{_folder}/cpu/launch.h", (_name,)
    )
    SPECS[f"{_module}_cuda"] = cuda_module(
        f"{_module}_cuda", "carry", _signature, f"{_folder}/portable", NoArgs, {"default": {}},
        activations=(DType.FLOAT32,), stages=(_name,),
    )  # fmt: skip
