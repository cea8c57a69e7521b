"""Entry points for `torch.hub.load`: every registered name, with hyphens or underscores."""

from functools import partial as _partial

import monodepth_zoo as _zoo

dependencies = ["torch", "numpy", "PIL", "safetensors"]

for _name in _zoo.list_models():
    _entry = _partial(_zoo.create_model, _name)
    _entry.__doc__ = _zoo.create_model.__doc__
    globals()[_name] = globals()[_name.replace("-", "_")] = _entry
