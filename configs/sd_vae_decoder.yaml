# Stable Diffusion's VAE decoder, for one 512x512 image.
# A layer that repeats has the name of its first occurrence.
defaults:
  dtype: bf16
  batch: 1
problems:
  - {name: post_quant_conv, in_channels: 4, out_channels: 4, size: [64, 64], kernel: 1}
  - {name: conv_in, in_channels: 4, out_channels: 512, size: [64, 64], kernel: 3, padding: 1}
  - {name: mid.conv1, count: 10, in_channels: 512, out_channels: 512, size: [64, 64], kernel: 3, padding: 1}
  - {name: up0.upsample, count: 7, in_channels: 512, out_channels: 512, size: [128, 128], kernel: 3, padding: 1}
  - {name: up1.upsample, in_channels: 512, out_channels: 512, size: [256, 256], kernel: 3, padding: 1}
  - {name: up2.0.conv1, in_channels: 512, out_channels: 256, size: [256, 256], kernel: 3, padding: 1}
  - {name: up2.0.conv2, count: 5, in_channels: 256, out_channels: 256, size: [256, 256], kernel: 3, padding: 1}
  - {name: up2.0.shortcut, in_channels: 512, out_channels: 256, size: [256, 256], kernel: 1}
  - {name: up2.upsample, in_channels: 256, out_channels: 256, size: [512, 512], kernel: 3, padding: 1}
  - {name: up3.0.conv1, in_channels: 256, out_channels: 128, size: [512, 512], kernel: 3, padding: 1}
  - {name: up3.0.conv2, count: 5, in_channels: 128, out_channels: 128, size: [512, 512], kernel: 3, padding: 1}
  - {name: up3.0.shortcut, in_channels: 256, out_channels: 128, size: [512, 512], kernel: 1}
  - {name: conv_out, in_channels: 128, out_channels: 3, size: [512, 512], kernel: 3, padding: 1}
