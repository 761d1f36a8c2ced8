# ViT-B/16's patch embedding on 224x224 images, as it runs in inference.
# A layer has the BatchNorm, add and activation that follow it, and the name of its first occurrence.
defaults:
  dtype: bf16
  batch: 64
  bias: true
problems:
  - {name: conv_proj, in_channels: 3, out_channels: 768, size: [224, 224], kernel: 16, stride: 16}
