# MobileNetV2 on 224x224 images.
# A layer that repeats has the name of its first occurrence.
defaults:
  dtype: f16
  batch: 64
problems:
  - {name: features.0, in_channels: 3, out_channels: 32, size: [224, 224], kernel: 3, stride: 2, padding: 1}
  - {name: features.1.depthwise, in_channels: 32, out_channels: 32, size: [112, 112], kernel: 3, padding: 1, groups: 32}
  - {name: features.1.project, in_channels: 32, out_channels: 16, size: [112, 112], kernel: 1}
  - {name: features.2.expand, in_channels: 16, out_channels: 96, size: [112, 112], kernel: 1}
  - {name: features.2.depthwise, in_channels: 96, out_channels: 96, size: [112, 112], kernel: 3, stride: 2, padding: 1, groups: 96}
  - {name: features.2.project, in_channels: 96, out_channels: 24, size: [56, 56], kernel: 1}
  - {name: features.3.expand, count: 2, in_channels: 24, out_channels: 144, size: [56, 56], kernel: 1}
  - {name: features.3.depthwise, in_channels: 144, out_channels: 144, size: [56, 56], kernel: 3, padding: 1, groups: 144}
  - {name: features.3.project, in_channels: 144, out_channels: 24, size: [56, 56], kernel: 1}
  - {name: features.4.depthwise, in_channels: 144, out_channels: 144, size: [56, 56], kernel: 3, stride: 2, padding: 1, groups: 144}
  - {name: features.4.project, in_channels: 144, out_channels: 32, size: [28, 28], kernel: 1}
  - {name: features.5.expand, count: 3, in_channels: 32, out_channels: 192, size: [28, 28], kernel: 1}
  - {name: features.5.depthwise, count: 2, in_channels: 192, out_channels: 192, size: [28, 28], kernel: 3, padding: 1, groups: 192}
  - {name: features.5.project, count: 2, in_channels: 192, out_channels: 32, size: [28, 28], kernel: 1}
  - {name: features.7.depthwise, in_channels: 192, out_channels: 192, size: [28, 28], kernel: 3, stride: 2, padding: 1, groups: 192}
  - {name: features.7.project, in_channels: 192, out_channels: 64, size: [14, 14], kernel: 1}
  - {name: features.8.expand, count: 4, in_channels: 64, out_channels: 384, size: [14, 14], kernel: 1}
  - {name: features.8.depthwise, count: 4, in_channels: 384, out_channels: 384, size: [14, 14], kernel: 3, padding: 1, groups: 384}
  - {name: features.8.project, count: 3, in_channels: 384, out_channels: 64, size: [14, 14], kernel: 1}
  - {name: features.11.project, in_channels: 384, out_channels: 96, size: [14, 14], kernel: 1}
  - {name: features.12.expand, count: 3, in_channels: 96, out_channels: 576, size: [14, 14], kernel: 1}
  - {name: features.12.depthwise, count: 2, in_channels: 576, out_channels: 576, size: [14, 14], kernel: 3, padding: 1, groups: 576}
  - {name: features.12.project, count: 2, in_channels: 576, out_channels: 96, size: [14, 14], kernel: 1}
  - {name: features.14.depthwise, in_channels: 576, out_channels: 576, size: [14, 14], kernel: 3, stride: 2, padding: 1, groups: 576}
  - {name: features.14.project, in_channels: 576, out_channels: 160, size: [7, 7], kernel: 1}
  - {name: features.15.expand, count: 3, in_channels: 160, out_channels: 960, size: [7, 7], kernel: 1}
  - {name: features.15.depthwise, count: 3, in_channels: 960, out_channels: 960, size: [7, 7], kernel: 3, padding: 1, groups: 960}
  - {name: features.15.project, count: 2, in_channels: 960, out_channels: 160, size: [7, 7], kernel: 1}
  - {name: features.17.project, in_channels: 960, out_channels: 320, size: [7, 7], kernel: 1}
  - {name: features.18, in_channels: 320, out_channels: 1280, size: [7, 7], kernel: 1}
