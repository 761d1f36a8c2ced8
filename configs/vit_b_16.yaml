# ViT-B/16 on 224x224 images: the patch embedding is its only convolution.
defaults:
  dtype: bf16
  batch: 64
problems:
  - {name: conv_proj, in_channels: 3, out_channels: 768, size: [224, 224], kernel: 16, stride: 16}
