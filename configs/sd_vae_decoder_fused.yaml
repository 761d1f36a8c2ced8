# Stable Diffusion's VAE decoder on one 64x64 latent, as it runs in inference.
# A layer has the BatchNorm, add and activation that follow it, and the name of its first occurrence.
defaults:
  dtype: bf16
  batch: 1
  bias: true
problems:
  - {name: post_quant_conv, in_channels: 4, out_channels: 4, size: [64, 64], kernel: 1}
  - {name: decoder.conv_in, in_channels: 4, out_channels: 512, size: [64, 64], kernel: 3, padding: 1}
  - {name: decoder.mid_block.resnets.0.conv1, count: 5, in_channels: 512, out_channels: 512, size: [64, 64], kernel: 3, padding: 1}
  - {name: decoder.mid_block.resnets.0.conv2, count: 5, in_channels: 512, out_channels: 512, size: [64, 64], kernel: 3, padding: 1, residual: before}
  - {name: decoder.up_blocks.0.upsamplers.0.conv, count: 4, in_channels: 512, out_channels: 512, size: [128, 128], kernel: 3, padding: 1}
  - {name: decoder.up_blocks.1.resnets.0.conv2, count: 3, in_channels: 512, out_channels: 512, size: [128, 128], kernel: 3, padding: 1, residual: before}
  - {name: decoder.up_blocks.1.upsamplers.0.conv, in_channels: 512, out_channels: 512, size: [256, 256], kernel: 3, padding: 1}
  - {name: decoder.up_blocks.2.resnets.0.conv1, in_channels: 512, out_channels: 256, size: [256, 256], kernel: 3, padding: 1}
  - {name: decoder.up_blocks.2.resnets.0.conv2, count: 3, in_channels: 256, out_channels: 256, size: [256, 256], kernel: 3, padding: 1}
  - {name: decoder.up_blocks.2.resnets.0.conv_shortcut, in_channels: 512, out_channels: 256, size: [256, 256], kernel: 1, residual: before}
  - {name: decoder.up_blocks.2.resnets.1.conv2, count: 2, in_channels: 256, out_channels: 256, size: [256, 256], kernel: 3, padding: 1, residual: before}
  - {name: decoder.up_blocks.2.upsamplers.0.conv, in_channels: 256, out_channels: 256, size: [512, 512], kernel: 3, padding: 1}
  - {name: decoder.up_blocks.3.resnets.0.conv1, in_channels: 256, out_channels: 128, size: [512, 512], kernel: 3, padding: 1}
  - {name: decoder.up_blocks.3.resnets.0.conv2, count: 3, in_channels: 128, out_channels: 128, size: [512, 512], kernel: 3, padding: 1}
  - {name: decoder.up_blocks.3.resnets.0.conv_shortcut, in_channels: 256, out_channels: 128, size: [512, 512], kernel: 1, residual: before}
  - {name: decoder.up_blocks.3.resnets.1.conv2, count: 2, in_channels: 128, out_channels: 128, size: [512, 512], kernel: 3, padding: 1, residual: before}
  - {name: decoder.conv_out, in_channels: 128, out_channels: 3, size: [512, 512], kernel: 3, padding: 1}
