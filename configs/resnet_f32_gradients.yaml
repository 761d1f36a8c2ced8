# The gradients of ResNet-50 on 224x224 images, in f32.
# A layer that repeats has the name of its first occurrence.
defaults:
  dtype: f32
  batch: 32
  direction: [dgrad, wgrad]
problems:
  - {name: conv1, direction: wgrad, in_channels: 3, out_channels: 64, size: [224, 224], kernel: 7, stride: 2, padding: 3}
  - {name: layer1.0.conv1, in_channels: 64, out_channels: 64, size: [56, 56], kernel: 1}
  - {name: layer1.0.conv2, count: 3, in_channels: 64, out_channels: 64, size: [56, 56], kernel: 3, padding: 1}
  - {name: layer1.0.conv3, count: 4, in_channels: 64, out_channels: 256, size: [56, 56], kernel: 1}
  - {name: layer1.1.conv1, count: 2, in_channels: 256, out_channels: 64, size: [56, 56], kernel: 1}
  - {name: layer2.0.conv1, in_channels: 256, out_channels: 128, size: [56, 56], kernel: 1}
  - {name: layer2.0.conv2, in_channels: 128, out_channels: 128, size: [56, 56], kernel: 3, stride: 2, padding: 1}
  - {name: layer2.0.conv3, count: 4, in_channels: 128, out_channels: 512, size: [28, 28], kernel: 1}
  - {name: layer2.0.downsample, in_channels: 256, out_channels: 512, size: [56, 56], kernel: 1, stride: 2}
  - {name: layer2.1.conv1, count: 3, in_channels: 512, out_channels: 128, size: [28, 28], kernel: 1}
  - {name: layer2.1.conv2, count: 3, in_channels: 128, out_channels: 128, size: [28, 28], kernel: 3, padding: 1}
  - {name: layer3.0.conv1, in_channels: 512, out_channels: 256, size: [28, 28], kernel: 1}
  - {name: layer3.0.conv2, in_channels: 256, out_channels: 256, size: [28, 28], kernel: 3, stride: 2, padding: 1}
  - {name: layer3.0.conv3, count: 6, in_channels: 256, out_channels: 1024, size: [14, 14], kernel: 1}
  - {name: layer3.0.downsample, in_channels: 512, out_channels: 1024, size: [28, 28], kernel: 1, stride: 2}
  - {name: layer3.1.conv1, count: 5, in_channels: 1024, out_channels: 256, size: [14, 14], kernel: 1}
  - {name: layer3.1.conv2, count: 5, in_channels: 256, out_channels: 256, size: [14, 14], kernel: 3, padding: 1}
  - {name: layer4.0.conv1, in_channels: 1024, out_channels: 512, size: [14, 14], kernel: 1}
  - {name: layer4.0.conv2, in_channels: 512, out_channels: 512, size: [14, 14], kernel: 3, stride: 2, padding: 1}
  - {name: layer4.0.conv3, count: 3, in_channels: 512, out_channels: 2048, size: [7, 7], kernel: 1}
  - {name: layer4.0.downsample, in_channels: 1024, out_channels: 2048, size: [14, 14], kernel: 1, stride: 2}
  - {name: layer4.1.conv1, count: 2, in_channels: 2048, out_channels: 512, size: [7, 7], kernel: 1}
  - {name: layer4.1.conv2, count: 2, in_channels: 512, out_channels: 512, size: [7, 7], kernel: 3, padding: 1}
