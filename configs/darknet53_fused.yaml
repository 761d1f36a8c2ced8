# Darknet-53 with SiLU on 256x256 images, as it runs in inference.
# A layer has the BatchNorm, add and activation that follow it, and the name of its first occurrence.
defaults:
  dtype: f16
  batch: 16
  bias: true
problems:
  - {name: stem.conv1.conv, in_channels: 3, out_channels: 32, size: [256, 256], kernel: 3, padding: 1, activation: silu}
  - {name: stages.0.conv_down.conv, in_channels: 32, out_channels: 64, size: [256, 256], kernel: 3, stride: 2, padding: 1, activation: silu}
  - {name: stages.0.blocks.0.conv1.conv, in_channels: 64, out_channels: 32, size: [128, 128], kernel: 1, activation: silu}
  - {name: stages.0.blocks.0.conv2.conv, in_channels: 32, out_channels: 64, size: [128, 128], kernel: 3, padding: 1, activation: silu, residual: after}
  - {name: stages.1.conv_down.conv, in_channels: 64, out_channels: 128, size: [128, 128], kernel: 3, stride: 2, padding: 1, activation: silu}
  - {name: stages.1.blocks.0.conv1.conv, count: 2, in_channels: 128, out_channels: 64, size: [64, 64], kernel: 1, activation: silu}
  - {name: stages.1.blocks.0.conv2.conv, count: 2, in_channels: 64, out_channels: 128, size: [64, 64], kernel: 3, padding: 1, activation: silu, residual: after}
  - {name: stages.2.conv_down.conv, in_channels: 128, out_channels: 256, size: [64, 64], kernel: 3, stride: 2, padding: 1, activation: silu}
  - {name: stages.2.blocks.0.conv1.conv, count: 8, in_channels: 256, out_channels: 128, size: [32, 32], kernel: 1, activation: silu}
  - {name: stages.2.blocks.0.conv2.conv, count: 8, in_channels: 128, out_channels: 256, size: [32, 32], kernel: 3, padding: 1, activation: silu, residual: after}
  - {name: stages.3.conv_down.conv, in_channels: 256, out_channels: 512, size: [32, 32], kernel: 3, stride: 2, padding: 1, activation: silu}
  - {name: stages.3.blocks.0.conv1.conv, count: 8, in_channels: 512, out_channels: 256, size: [16, 16], kernel: 1, activation: silu}
  - {name: stages.3.blocks.0.conv2.conv, count: 8, in_channels: 256, out_channels: 512, size: [16, 16], kernel: 3, padding: 1, activation: silu, residual: after}
  - {name: stages.4.conv_down.conv, in_channels: 512, out_channels: 1024, size: [16, 16], kernel: 3, stride: 2, padding: 1, activation: silu}
  - {name: stages.4.blocks.0.conv1.conv, count: 4, in_channels: 1024, out_channels: 512, size: [8, 8], kernel: 1, activation: silu}
  - {name: stages.4.blocks.0.conv2.conv, count: 4, in_channels: 512, out_channels: 1024, size: [8, 8], kernel: 3, padding: 1, activation: silu, residual: after}
