"""The experiments on rotated Fashion-MNIST.

`resnet`, `backbone` and `angles` are one each. Each lists its runs in `trials()`, reads its images
with `read`, and turns a `Trial` into a `Record` with `train`.
"""
