"""The ATen importer. A PyTorch program goes in, and a function that can be traced comes out.

These modules import torch, which captures the program and computes nothing:

- `exporting` turns a module into an `AtenGraph`, through `torch.export`.
- `compiling` serves `torch.compile`, through AOTAutograd.
- `reading` turns the FX graph of either into a `Program`.
- `pretrained` builds a module from a Hugging Face folder, and `to_onnx` exports one for ATC.
- `calling`, `decompositions`, `expressions`, `autocast`, `fast_paths`, `small_sizes`, `watching`
  and `tensors` help those.

The others never do, so that a saved model opens without torch:

- `program` defines that plain data, and `stored` writes it as JSON.
- `importer` applies it to values, with the rules in `ops`.
- `layouts` refuses inputs whose place in memory would change a result.
- `graph` is the source of a `Model`.
"""
