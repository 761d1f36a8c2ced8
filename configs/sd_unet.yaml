# Stable Diffusion's U-Net on 64x64 latents.
# A layer that repeats has the name of its first occurrence.
defaults:
  dtype: f16
  batch: 2
problems:
  - {name: conv_in, in_channels: 4, out_channels: 320, size: [64, 64], kernel: 3, padding: 1}
  - {name: down0.0.conv1, count: 7, in_channels: 320, out_channels: 320, size: [64, 64], kernel: 3, padding: 1}
  - {name: down0.proj, count: 10, in_channels: 320, out_channels: 320, size: [64, 64], kernel: 1}
  - {name: down0.downsample, in_channels: 320, out_channels: 320, size: [64, 64], kernel: 3, stride: 2, padding: 1}
  - {name: down1.0.conv1, in_channels: 320, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: down1.0.conv2, count: 6, in_channels: 640, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: down1.0.shortcut, in_channels: 320, out_channels: 640, size: [32, 32], kernel: 1}
  - {name: down1.proj, count: 10, in_channels: 640, out_channels: 640, size: [32, 32], kernel: 1}
  - {name: down1.downsample, in_channels: 640, out_channels: 640, size: [32, 32], kernel: 3, stride: 2, padding: 1}
  - {name: down2.0.conv1, in_channels: 640, out_channels: 1280, size: [16, 16], kernel: 3, padding: 1}
  - {name: down2.0.conv2, count: 7, in_channels: 1280, out_channels: 1280, size: [16, 16], kernel: 3, padding: 1}
  - {name: down2.0.shortcut, in_channels: 640, out_channels: 1280, size: [16, 16], kernel: 1}
  - {name: down2.proj, count: 10, in_channels: 1280, out_channels: 1280, size: [16, 16], kernel: 1}
  - {name: down2.downsample, in_channels: 1280, out_channels: 1280, size: [16, 16], kernel: 3, stride: 2, padding: 1}
  - {name: down3.0.conv1, count: 11, in_channels: 1280, out_channels: 1280, size: [8, 8], kernel: 3, padding: 1}
  - {name: mid.proj, count: 2, in_channels: 1280, out_channels: 1280, size: [8, 8], kernel: 1}
  - {name: up0.0.conv1, count: 3, in_channels: 2560, out_channels: 1280, size: [8, 8], kernel: 3, padding: 1}
  - {name: up0.0.shortcut, count: 3, in_channels: 2560, out_channels: 1280, size: [8, 8], kernel: 1}
  - {name: up1.0.conv1, count: 2, in_channels: 2560, out_channels: 1280, size: [16, 16], kernel: 3, padding: 1}
  - {name: up1.0.shortcut, count: 2, in_channels: 2560, out_channels: 1280, size: [16, 16], kernel: 1}
  - {name: up1.2.conv1, in_channels: 1920, out_channels: 1280, size: [16, 16], kernel: 3, padding: 1}
  - {name: up1.2.shortcut, in_channels: 1920, out_channels: 1280, size: [16, 16], kernel: 1}
  - {name: up1.upsample, in_channels: 1280, out_channels: 1280, size: [32, 32], kernel: 3, padding: 1}
  - {name: up2.0.conv1, in_channels: 1920, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: up2.0.shortcut, in_channels: 1920, out_channels: 640, size: [32, 32], kernel: 1}
  - {name: up2.1.conv1, in_channels: 1280, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: up2.1.shortcut, in_channels: 1280, out_channels: 640, size: [32, 32], kernel: 1}
  - {name: up2.2.conv1, in_channels: 960, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: up2.2.shortcut, in_channels: 960, out_channels: 640, size: [32, 32], kernel: 1}
  - {name: up2.upsample, in_channels: 640, out_channels: 640, size: [64, 64], kernel: 3, padding: 1}
  - {name: up3.0.conv1, in_channels: 960, out_channels: 320, size: [64, 64], kernel: 3, padding: 1}
  - {name: up3.0.shortcut, in_channels: 960, out_channels: 320, size: [64, 64], kernel: 1}
  - {name: up3.1.conv1, count: 2, in_channels: 640, out_channels: 320, size: [64, 64], kernel: 3, padding: 1}
  - {name: up3.1.shortcut, count: 2, in_channels: 640, out_channels: 320, size: [64, 64], kernel: 1}
  - {name: conv_out, in_channels: 320, out_channels: 4, size: [64, 64], kernel: 3, padding: 1}
