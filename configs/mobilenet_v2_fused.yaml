# MobileNetV2 on 224x224 images, as it runs in inference.
# A layer has the BatchNorm, add and activation that follow it, and the name of its first occurrence.
defaults:
  dtype: f16
  batch: 64
  bias: true
problems:
  - {name: features.0.0, in_channels: 3, out_channels: 32, size: [224, 224], kernel: 3, stride: 2, padding: 1, activation: relu6}
  - {name: features.1.conv.0.0, in_channels: 32, out_channels: 32, size: [112, 112], kernel: 3, padding: 1, groups: 32, activation: relu6}
  - {name: features.1.conv.1, in_channels: 32, out_channels: 16, size: [112, 112], kernel: 1}
  - {name: features.2.conv.0.0, in_channels: 16, out_channels: 96, size: [112, 112], kernel: 1, activation: relu6}
  - {name: features.2.conv.1.0, in_channels: 96, out_channels: 96, size: [112, 112], kernel: 3, stride: 2, padding: 1, groups: 96, activation: relu6}
  - {name: features.2.conv.2, in_channels: 96, out_channels: 24, size: [56, 56], kernel: 1}
  - {name: features.3.conv.0.0, count: 2, in_channels: 24, out_channels: 144, size: [56, 56], kernel: 1, activation: relu6}
  - {name: features.3.conv.1.0, in_channels: 144, out_channels: 144, size: [56, 56], kernel: 3, padding: 1, groups: 144, activation: relu6}
  - {name: features.3.conv.2, in_channels: 144, out_channels: 24, size: [56, 56], kernel: 1, residual: before}
  - {name: features.4.conv.1.0, in_channels: 144, out_channels: 144, size: [56, 56], kernel: 3, stride: 2, padding: 1, groups: 144, activation: relu6}
  - {name: features.4.conv.2, in_channels: 144, out_channels: 32, size: [28, 28], kernel: 1}
  - {name: features.5.conv.0.0, count: 3, in_channels: 32, out_channels: 192, size: [28, 28], kernel: 1, activation: relu6}
  - {name: features.5.conv.1.0, count: 2, in_channels: 192, out_channels: 192, size: [28, 28], kernel: 3, padding: 1, groups: 192, activation: relu6}
  - {name: features.5.conv.2, count: 2, in_channels: 192, out_channels: 32, size: [28, 28], kernel: 1, residual: before}
  - {name: features.7.conv.1.0, in_channels: 192, out_channels: 192, size: [28, 28], kernel: 3, stride: 2, padding: 1, groups: 192, activation: relu6}
  - {name: features.7.conv.2, in_channels: 192, out_channels: 64, size: [14, 14], kernel: 1}
  - {name: features.8.conv.0.0, count: 4, in_channels: 64, out_channels: 384, size: [14, 14], kernel: 1, activation: relu6}
  - {name: features.8.conv.1.0, count: 4, in_channels: 384, out_channels: 384, size: [14, 14], kernel: 3, padding: 1, groups: 384, activation: relu6}
  - {name: features.8.conv.2, count: 3, in_channels: 384, out_channels: 64, size: [14, 14], kernel: 1, residual: before}
  - {name: features.11.conv.2, in_channels: 384, out_channels: 96, size: [14, 14], kernel: 1}
  - {name: features.12.conv.0.0, count: 3, in_channels: 96, out_channels: 576, size: [14, 14], kernel: 1, activation: relu6}
  - {name: features.12.conv.1.0, count: 2, in_channels: 576, out_channels: 576, size: [14, 14], kernel: 3, padding: 1, groups: 576, activation: relu6}
  - {name: features.12.conv.2, count: 2, in_channels: 576, out_channels: 96, size: [14, 14], kernel: 1, residual: before}
  - {name: features.14.conv.1.0, in_channels: 576, out_channels: 576, size: [14, 14], kernel: 3, stride: 2, padding: 1, groups: 576, activation: relu6}
  - {name: features.14.conv.2, in_channels: 576, out_channels: 160, size: [7, 7], kernel: 1}
  - {name: features.15.conv.0.0, count: 3, in_channels: 160, out_channels: 960, size: [7, 7], kernel: 1, activation: relu6}
  - {name: features.15.conv.1.0, count: 3, in_channels: 960, out_channels: 960, size: [7, 7], kernel: 3, padding: 1, groups: 960, activation: relu6}
  - {name: features.15.conv.2, count: 2, in_channels: 960, out_channels: 160, size: [7, 7], kernel: 1, residual: before}
  - {name: features.17.conv.2, in_channels: 960, out_channels: 320, size: [7, 7], kernel: 1}
  - {name: features.18.0, in_channels: 320, out_channels: 1280, size: [7, 7], kernel: 1, activation: relu6}
