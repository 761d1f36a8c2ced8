# ConvNeXt-T on 224x224 images. Its pointwise layers are matrix products, and are not here.
# A layer that repeats has the name of its first occurrence.
defaults:
  dtype: bf16
  batch: 64
problems:
  - {name: stem, in_channels: 3, out_channels: 96, size: [224, 224], kernel: 4, stride: 4}
  - {name: stage1.depthwise, count: 3, in_channels: 96, out_channels: 96, size: [56, 56], kernel: 7, padding: 3, groups: 96}
  - {name: stage2.downsample, in_channels: 96, out_channels: 192, size: [56, 56], kernel: 2, stride: 2}
  - {name: stage2.depthwise, count: 3, in_channels: 192, out_channels: 192, size: [28, 28], kernel: 7, padding: 3, groups: 192}
  - {name: stage3.downsample, in_channels: 192, out_channels: 384, size: [28, 28], kernel: 2, stride: 2}
  - {name: stage3.depthwise, count: 9, in_channels: 384, out_channels: 384, size: [14, 14], kernel: 7, padding: 3, groups: 384}
  - {name: stage4.downsample, in_channels: 384, out_channels: 768, size: [14, 14], kernel: 2, stride: 2}
  - {name: stage4.depthwise, count: 3, in_channels: 768, out_channels: 768, size: [7, 7], kernel: 7, padding: 3, groups: 768}
