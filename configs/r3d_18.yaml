# The video network R3D-18 on clips of 16 frames of 112x112.
# A layer that repeats has the name of its first occurrence.
defaults:
  dtype: bf16
  batch: 8
problems:
  - {name: stem, in_channels: 3, out_channels: 64, size: [16, 112, 112], kernel: [3, 7, 7], stride: [1, 2, 2], padding: [1, 3, 3]}
  - {name: layer1.0.conv1, count: 4, in_channels: 64, out_channels: 64, size: [16, 56, 56], kernel: 3, padding: 1}
  - {name: layer2.0.conv1, in_channels: 64, out_channels: 128, size: [16, 56, 56], kernel: 3, stride: 2, padding: 1}
  - {name: layer2.0.conv2, count: 3, in_channels: 128, out_channels: 128, size: [8, 28, 28], kernel: 3, padding: 1}
  - {name: layer2.0.downsample, in_channels: 64, out_channels: 128, size: [16, 56, 56], kernel: 1, stride: 2}
  - {name: layer3.0.conv1, in_channels: 128, out_channels: 256, size: [8, 28, 28], kernel: 3, stride: 2, padding: 1}
  - {name: layer3.0.conv2, count: 3, in_channels: 256, out_channels: 256, size: [4, 14, 14], kernel: 3, padding: 1}
  - {name: layer3.0.downsample, in_channels: 128, out_channels: 256, size: [8, 28, 28], kernel: 1, stride: 2}
  - {name: layer4.0.conv1, in_channels: 256, out_channels: 512, size: [4, 14, 14], kernel: 3, stride: 2, padding: 1}
  - {name: layer4.0.conv2, count: 3, in_channels: 512, out_channels: 512, size: [2, 7, 7], kernel: 3, padding: 1}
  - {name: layer4.0.downsample, in_channels: 256, out_channels: 512, size: [4, 14, 14], kernel: 1, stride: 2}
