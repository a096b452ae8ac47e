"""A third-party plugin with its own settings, which the tests register through an entry point."""

from typing import Literal

from goldrun.runtimes.catalog import RuntimeInfo, Setting
from goldrun.runtimes.protocol import bind
from goldrun.tensors.values import Tensor

SETTINGS = {
    "core": Setting(Literal["cpu", "npu"], ignore_case=True),
    "device": Setting(int),  # a built-in runtime has this key with another type
    "firmware": Setting(is_file=True),
    "api_token": Setting(),
    "headers": Setting(dict[str, str]),
}
PLUGIN = RuntimeInfo("outside_plugin:Outside", ("onnx",), "outside_plugin", "outside", SETTINGS)
RELEASED_PLUGIN = RuntimeInfo("outside_plugin:Outside", ("onnx",), "outside_plugin", "outside")
CONFLICTING_PLUGIN = RuntimeInfo("outside_plugin:Outside", (), settings={"tolerance": Setting()})


class Outside:
    def __init__(self, load):
        import onnxruntime

        self.session = onnxruntime.InferenceSession(load.path)

    def describe(self):
        return {"version": "1"}

    def run(self, inputs):
        bound = bind(inputs, [port.name for port in self.session.get_inputs()])
        arrays = self.session.run(None, {name: value.array for name, value in bound.items()})
        return list(
            map(Tensor, arrays, [port.name for port in self.session.get_outputs()], strict=True)
        )
