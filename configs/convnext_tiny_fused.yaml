# ConvNeXt-T on 224x224 images, as it runs in inference.
# A layer has the BatchNorm, add and activation that follow it, and the name of its first occurrence.
defaults:
  dtype: bf16
  batch: 64
  bias: true
problems:
  - {name: features.0.0, in_channels: 3, out_channels: 96, size: [224, 224], kernel: 4, stride: 4}
  - {name: features.1.0.block.0, count: 3, in_channels: 96, out_channels: 96, size: [56, 56], kernel: 7, padding: 3, groups: 96}
  - {name: features.2.1, in_channels: 96, out_channels: 192, size: [56, 56], kernel: 2, stride: 2}
  - {name: features.3.0.block.0, count: 3, in_channels: 192, out_channels: 192, size: [28, 28], kernel: 7, padding: 3, groups: 192}
  - {name: features.4.1, in_channels: 192, out_channels: 384, size: [28, 28], kernel: 2, stride: 2}
  - {name: features.5.0.block.0, count: 9, in_channels: 384, out_channels: 384, size: [14, 14], kernel: 7, padding: 3, groups: 384}
  - {name: features.6.1, in_channels: 384, out_channels: 768, size: [14, 14], kernel: 2, stride: 2}
  - {name: features.7.0.block.0, count: 3, in_channels: 768, out_channels: 768, size: [7, 7], kernel: 7, padding: 3, groups: 768}
