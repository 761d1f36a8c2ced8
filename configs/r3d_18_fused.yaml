# R3D-18 on clips of 16 frames of 112x112, as it runs in inference.
# A layer has the BatchNorm, add and activation that follow it, and the name of its first occurrence.
defaults:
  dtype: bf16
  batch: 8
  bias: true
problems:
  - {name: stem.0, in_channels: 3, out_channels: 64, size: [16, 112, 112], kernel: [3, 7, 7], stride: [1, 2, 2], padding: [1, 3, 3], activation: relu}
  - {name: layer1.0.conv1.0, count: 2, in_channels: 64, out_channels: 64, size: [16, 56, 56], kernel: 3, padding: 1, activation: relu}
  - {name: layer1.0.conv2.0, count: 2, in_channels: 64, out_channels: 64, size: [16, 56, 56], kernel: 3, padding: 1, activation: relu, residual: before}
  - {name: layer2.0.conv1.0, in_channels: 64, out_channels: 128, size: [16, 56, 56], kernel: 3, stride: 2, padding: 1, activation: relu}
  - {name: layer2.0.conv2.0, in_channels: 128, out_channels: 128, size: [8, 28, 28], kernel: 3, padding: 1}
  - {name: layer2.0.downsample.0, in_channels: 64, out_channels: 128, size: [16, 56, 56], kernel: 1, stride: 2, activation: relu, residual: before}
  - {name: layer2.1.conv1.0, in_channels: 128, out_channels: 128, size: [8, 28, 28], kernel: 3, padding: 1, activation: relu}
  - {name: layer2.1.conv2.0, in_channels: 128, out_channels: 128, size: [8, 28, 28], kernel: 3, padding: 1, activation: relu, residual: before}
  - {name: layer3.0.conv1.0, in_channels: 128, out_channels: 256, size: [8, 28, 28], kernel: 3, stride: 2, padding: 1, activation: relu}
  - {name: layer3.0.conv2.0, in_channels: 256, out_channels: 256, size: [4, 14, 14], kernel: 3, padding: 1}
  - {name: layer3.0.downsample.0, in_channels: 128, out_channels: 256, size: [8, 28, 28], kernel: 1, stride: 2, activation: relu, residual: before}
  - {name: layer3.1.conv1.0, in_channels: 256, out_channels: 256, size: [4, 14, 14], kernel: 3, padding: 1, activation: relu}
  - {name: layer3.1.conv2.0, in_channels: 256, out_channels: 256, size: [4, 14, 14], kernel: 3, padding: 1, activation: relu, residual: before}
  - {name: layer4.0.conv1.0, in_channels: 256, out_channels: 512, size: [4, 14, 14], kernel: 3, stride: 2, padding: 1, activation: relu}
  - {name: layer4.0.conv2.0, in_channels: 512, out_channels: 512, size: [2, 7, 7], kernel: 3, padding: 1}
  - {name: layer4.0.downsample.0, in_channels: 256, out_channels: 512, size: [4, 14, 14], kernel: 1, stride: 2, activation: relu, residual: before}
  - {name: layer4.1.conv1.0, in_channels: 512, out_channels: 512, size: [2, 7, 7], kernel: 3, padding: 1, activation: relu}
  - {name: layer4.1.conv2.0, in_channels: 512, out_channels: 512, size: [2, 7, 7], kernel: 3, padding: 1, activation: relu, residual: before}
