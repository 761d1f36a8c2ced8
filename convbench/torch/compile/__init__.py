"""`torch.compile(model, backend="convbench")`: Inductor, with a pass that hands it convbench's convolutions.

`backend` installs the pass and `rewrite` is the pass. For each of a graph's `convolutions` it follows the `epilogues`,
and decides. Those that it takes become calls of the `operator`, on `layouts` and `parameters` that Inductor prepares.
"""
