# EfficientNet-B0 on 224x224 images, as it runs in inference.
# A layer has the BatchNorm, add and activation that follow it, and the name of its first occurrence.
defaults:
  dtype: bf16
  batch: 64
  bias: true
problems:
  - {name: features.0.0, in_channels: 3, out_channels: 32, size: [224, 224], kernel: 3, stride: 2, padding: 1, activation: silu}
  - {name: features.1.0.block.0.0, in_channels: 32, out_channels: 32, size: [112, 112], kernel: 3, padding: 1, groups: 32, activation: silu}
  - {name: features.1.0.block.1.fc1, in_channels: 32, out_channels: 8, size: [1, 1], kernel: 1, activation: silu}
  - {name: features.1.0.block.1.fc2, in_channels: 8, out_channels: 32, size: [1, 1], kernel: 1, activation: sigmoid}
  - {name: features.1.0.block.2.0, in_channels: 32, out_channels: 16, size: [112, 112], kernel: 1}
  - {name: features.2.0.block.0.0, in_channels: 16, out_channels: 96, size: [112, 112], kernel: 1, activation: silu}
  - {name: features.2.0.block.1.0, in_channels: 96, out_channels: 96, size: [112, 112], kernel: 3, stride: 2, padding: 1, groups: 96, activation: silu}
  - {name: features.2.0.block.2.fc1, in_channels: 96, out_channels: 4, size: [1, 1], kernel: 1, activation: silu}
  - {name: features.2.0.block.2.fc2, in_channels: 4, out_channels: 96, size: [1, 1], kernel: 1, activation: sigmoid}
  - {name: features.2.0.block.3.0, in_channels: 96, out_channels: 24, size: [56, 56], kernel: 1}
  - {name: features.2.1.block.0.0, count: 2, in_channels: 24, out_channels: 144, size: [56, 56], kernel: 1, activation: silu}
  - {name: features.2.1.block.1.0, in_channels: 144, out_channels: 144, size: [56, 56], kernel: 3, padding: 1, groups: 144, activation: silu}
  - {name: features.2.1.block.2.fc1, count: 2, in_channels: 144, out_channels: 6, size: [1, 1], kernel: 1, activation: silu}
  - {name: features.2.1.block.2.fc2, count: 2, in_channels: 6, out_channels: 144, size: [1, 1], kernel: 1, activation: sigmoid}
  - {name: features.2.1.block.3.0, in_channels: 144, out_channels: 24, size: [56, 56], kernel: 1, residual: before}
  - {name: features.3.0.block.1.0, in_channels: 144, out_channels: 144, size: [56, 56], kernel: 5, stride: 2, padding: 2, groups: 144, activation: silu}
  - {name: features.3.0.block.3.0, in_channels: 144, out_channels: 40, size: [28, 28], kernel: 1}
  - {name: features.3.1.block.0.0, count: 2, in_channels: 40, out_channels: 240, size: [28, 28], kernel: 1, activation: silu}
  - {name: features.3.1.block.1.0, in_channels: 240, out_channels: 240, size: [28, 28], kernel: 5, padding: 2, groups: 240, activation: silu}
  - {name: features.3.1.block.2.fc1, count: 2, in_channels: 240, out_channels: 10, size: [1, 1], kernel: 1, activation: silu}
  - {name: features.3.1.block.2.fc2, count: 2, in_channels: 10, out_channels: 240, size: [1, 1], kernel: 1, activation: sigmoid}
  - {name: features.3.1.block.3.0, in_channels: 240, out_channels: 40, size: [28, 28], kernel: 1, residual: before}
  - {name: features.4.0.block.1.0, in_channels: 240, out_channels: 240, size: [28, 28], kernel: 3, stride: 2, padding: 1, groups: 240, activation: silu}
  - {name: features.4.0.block.3.0, in_channels: 240, out_channels: 80, size: [14, 14], kernel: 1}
  - {name: features.4.1.block.0.0, count: 3, in_channels: 80, out_channels: 480, size: [14, 14], kernel: 1, activation: silu}
  - {name: features.4.1.block.1.0, count: 2, in_channels: 480, out_channels: 480, size: [14, 14], kernel: 3, padding: 1, groups: 480, activation: silu}
  - {name: features.4.1.block.2.fc1, count: 3, in_channels: 480, out_channels: 20, size: [1, 1], kernel: 1, activation: silu}
  - {name: features.4.1.block.2.fc2, count: 3, in_channels: 20, out_channels: 480, size: [1, 1], kernel: 1, activation: sigmoid}
  - {name: features.4.1.block.3.0, count: 2, in_channels: 480, out_channels: 80, size: [14, 14], kernel: 1, residual: before}
  - {name: features.5.0.block.1.0, in_channels: 480, out_channels: 480, size: [14, 14], kernel: 5, padding: 2, groups: 480, activation: silu}
  - {name: features.5.0.block.3.0, in_channels: 480, out_channels: 112, size: [14, 14], kernel: 1}
  - {name: features.5.1.block.0.0, count: 3, in_channels: 112, out_channels: 672, size: [14, 14], kernel: 1, activation: silu}
  - {name: features.5.1.block.1.0, count: 2, in_channels: 672, out_channels: 672, size: [14, 14], kernel: 5, padding: 2, groups: 672, activation: silu}
  - {name: features.5.1.block.2.fc1, count: 3, in_channels: 672, out_channels: 28, size: [1, 1], kernel: 1, activation: silu}
  - {name: features.5.1.block.2.fc2, count: 3, in_channels: 28, out_channels: 672, size: [1, 1], kernel: 1, activation: sigmoid}
  - {name: features.5.1.block.3.0, count: 2, in_channels: 672, out_channels: 112, size: [14, 14], kernel: 1, residual: before}
  - {name: features.6.0.block.1.0, in_channels: 672, out_channels: 672, size: [14, 14], kernel: 5, stride: 2, padding: 2, groups: 672, activation: silu}
  - {name: features.6.0.block.3.0, in_channels: 672, out_channels: 192, size: [7, 7], kernel: 1}
  - {name: features.6.1.block.0.0, count: 4, in_channels: 192, out_channels: 1152, size: [7, 7], kernel: 1, activation: silu}
  - {name: features.6.1.block.1.0, count: 3, in_channels: 1152, out_channels: 1152, size: [7, 7], kernel: 5, padding: 2, groups: 1152, activation: silu}
  - {name: features.6.1.block.2.fc1, count: 4, in_channels: 1152, out_channels: 48, size: [1, 1], kernel: 1, activation: silu}
  - {name: features.6.1.block.2.fc2, count: 4, in_channels: 48, out_channels: 1152, size: [1, 1], kernel: 1, activation: sigmoid}
  - {name: features.6.1.block.3.0, count: 3, in_channels: 1152, out_channels: 192, size: [7, 7], kernel: 1, residual: before}
  - {name: features.7.0.block.1.0, in_channels: 1152, out_channels: 1152, size: [7, 7], kernel: 3, padding: 1, groups: 1152, activation: silu}
  - {name: features.7.0.block.3.0, in_channels: 1152, out_channels: 320, size: [7, 7], kernel: 1}
  - {name: features.8.0, in_channels: 320, out_channels: 1280, size: [7, 7], kernel: 1, activation: silu}
