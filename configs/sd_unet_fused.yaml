# Stable Diffusion's U-Net on 64x64 latents, as it runs in inference.
# A layer has the BatchNorm, add and activation that follow it, and the name of its first occurrence.
defaults:
  dtype: f16
  batch: 2
  bias: true
problems:
  - {name: conv_in, in_channels: 4, out_channels: 320, size: [64, 64], kernel: 3, padding: 1}
  - {name: down_blocks.0.resnets.0.conv1, count: 5, in_channels: 320, out_channels: 320, size: [64, 64], kernel: 3, padding: 1}
  - {name: down_blocks.0.resnets.0.conv2, count: 2, in_channels: 320, out_channels: 320, size: [64, 64], kernel: 3, padding: 1, residual: before}
  - {name: down_blocks.0.attentions.0.proj_in, count: 5, in_channels: 320, out_channels: 320, size: [64, 64], kernel: 1}
  - {name: down_blocks.0.attentions.0.proj_out, count: 5, in_channels: 320, out_channels: 320, size: [64, 64], kernel: 1, residual: before}
  - {name: down_blocks.0.downsamplers.0.conv, in_channels: 320, out_channels: 320, size: [64, 64], kernel: 3, stride: 2, padding: 1}
  - {name: down_blocks.1.resnets.0.conv1, in_channels: 320, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: down_blocks.1.resnets.0.conv2, count: 5, in_channels: 640, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: down_blocks.1.resnets.0.conv_shortcut, in_channels: 320, out_channels: 640, size: [32, 32], kernel: 1, residual: before}
  - {name: down_blocks.1.attentions.0.proj_in, count: 5, in_channels: 640, out_channels: 640, size: [32, 32], kernel: 1}
  - {name: down_blocks.1.attentions.0.proj_out, count: 5, in_channels: 640, out_channels: 640, size: [32, 32], kernel: 1, residual: before}
  - {name: down_blocks.1.resnets.1.conv2, in_channels: 640, out_channels: 640, size: [32, 32], kernel: 3, padding: 1, residual: before}
  - {name: down_blocks.1.downsamplers.0.conv, in_channels: 640, out_channels: 640, size: [32, 32], kernel: 3, stride: 2, padding: 1}
  - {name: down_blocks.2.resnets.0.conv1, in_channels: 640, out_channels: 1280, size: [16, 16], kernel: 3, padding: 1}
  - {name: down_blocks.2.resnets.0.conv2, count: 6, in_channels: 1280, out_channels: 1280, size: [16, 16], kernel: 3, padding: 1}
  - {name: down_blocks.2.resnets.0.conv_shortcut, in_channels: 640, out_channels: 1280, size: [16, 16], kernel: 1, residual: before}
  - {name: down_blocks.2.attentions.0.proj_in, count: 5, in_channels: 1280, out_channels: 1280, size: [16, 16], kernel: 1}
  - {name: down_blocks.2.attentions.0.proj_out, count: 5, in_channels: 1280, out_channels: 1280, size: [16, 16], kernel: 1, residual: before}
  - {name: down_blocks.2.resnets.1.conv2, in_channels: 1280, out_channels: 1280, size: [16, 16], kernel: 3, padding: 1, residual: before}
  - {name: down_blocks.2.downsamplers.0.conv, in_channels: 1280, out_channels: 1280, size: [16, 16], kernel: 3, stride: 2, padding: 1}
  - {name: down_blocks.3.resnets.0.conv1, count: 7, in_channels: 1280, out_channels: 1280, size: [8, 8], kernel: 3, padding: 1}
  - {name: down_blocks.3.resnets.0.conv2, count: 4, in_channels: 1280, out_channels: 1280, size: [8, 8], kernel: 3, padding: 1, residual: before}
  - {name: mid_block.attentions.0.proj_in, in_channels: 1280, out_channels: 1280, size: [8, 8], kernel: 1}
  - {name: mid_block.attentions.0.proj_out, in_channels: 1280, out_channels: 1280, size: [8, 8], kernel: 1, residual: before}
  - {name: up_blocks.0.resnets.0.conv1, count: 3, in_channels: 2560, out_channels: 1280, size: [8, 8], kernel: 3, padding: 1}
  - {name: up_blocks.0.resnets.0.conv_shortcut, count: 3, in_channels: 2560, out_channels: 1280, size: [8, 8], kernel: 1, residual: before}
  - {name: up_blocks.1.resnets.0.conv1, count: 2, in_channels: 2560, out_channels: 1280, size: [16, 16], kernel: 3, padding: 1}
  - {name: up_blocks.1.resnets.0.conv_shortcut, count: 2, in_channels: 2560, out_channels: 1280, size: [16, 16], kernel: 1, residual: before}
  - {name: up_blocks.1.resnets.2.conv1, in_channels: 1920, out_channels: 1280, size: [16, 16], kernel: 3, padding: 1}
  - {name: up_blocks.1.resnets.2.conv_shortcut, in_channels: 1920, out_channels: 1280, size: [16, 16], kernel: 1, residual: before}
  - {name: up_blocks.1.upsamplers.0.conv, in_channels: 1280, out_channels: 1280, size: [32, 32], kernel: 3, padding: 1}
  - {name: up_blocks.2.resnets.0.conv1, in_channels: 1920, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: up_blocks.2.resnets.0.conv_shortcut, in_channels: 1920, out_channels: 640, size: [32, 32], kernel: 1, residual: before}
  - {name: up_blocks.2.resnets.1.conv1, in_channels: 1280, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: up_blocks.2.resnets.1.conv_shortcut, in_channels: 1280, out_channels: 640, size: [32, 32], kernel: 1, residual: before}
  - {name: up_blocks.2.resnets.2.conv1, in_channels: 960, out_channels: 640, size: [32, 32], kernel: 3, padding: 1}
  - {name: up_blocks.2.resnets.2.conv_shortcut, in_channels: 960, out_channels: 640, size: [32, 32], kernel: 1, residual: before}
  - {name: up_blocks.2.upsamplers.0.conv, in_channels: 640, out_channels: 640, size: [64, 64], kernel: 3, padding: 1}
  - {name: up_blocks.3.resnets.0.conv1, in_channels: 960, out_channels: 320, size: [64, 64], kernel: 3, padding: 1}
  - {name: up_blocks.3.resnets.0.conv_shortcut, in_channels: 960, out_channels: 320, size: [64, 64], kernel: 1, residual: before}
  - {name: up_blocks.3.resnets.1.conv1, count: 2, in_channels: 640, out_channels: 320, size: [64, 64], kernel: 3, padding: 1}
  - {name: up_blocks.3.resnets.1.conv_shortcut, count: 2, in_channels: 640, out_channels: 320, size: [64, 64], kernel: 1, residual: before}
  - {name: conv_out, in_channels: 320, out_channels: 4, size: [64, 64], kernel: 3, padding: 1}
