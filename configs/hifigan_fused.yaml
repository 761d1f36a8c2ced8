# The HiFi-GAN vocoder on 512 mel frames, as it runs in inference.
# A layer has the BatchNorm, add and activation that follow it, and the name of its first occurrence.
defaults:
  dtype: f16
  batch: 4
  bias: true
problems:
  - {name: conv_pre, in_channels: 80, out_channels: 512, size: [512], kernel: 7, padding: 3, activation: leaky_relu}
  - {name: resblocks.0.convs1.0, in_channels: 256, out_channels: 256, size: [2048], kernel: 3, padding: 1, activation: leaky_relu}
  - {name: resblocks.0.convs2.0, count: 3, in_channels: 256, out_channels: 256, size: [2048], kernel: 3, padding: 1, residual: before}
  - {name: resblocks.0.convs1.1, in_channels: 256, out_channels: 256, size: [2048], kernel: 3, padding: 3, dilation: 3, activation: leaky_relu}
  - {name: resblocks.0.convs1.2, in_channels: 256, out_channels: 256, size: [2048], kernel: 3, padding: 5, dilation: 5, activation: leaky_relu}
  - {name: resblocks.1.convs1.0, in_channels: 256, out_channels: 256, size: [2048], kernel: 7, padding: 3, activation: leaky_relu}
  - {name: resblocks.1.convs2.0, count: 3, in_channels: 256, out_channels: 256, size: [2048], kernel: 7, padding: 3, residual: before}
  - {name: resblocks.1.convs1.1, in_channels: 256, out_channels: 256, size: [2048], kernel: 7, padding: 9, dilation: 3, activation: leaky_relu}
  - {name: resblocks.1.convs1.2, in_channels: 256, out_channels: 256, size: [2048], kernel: 7, padding: 15, dilation: 5, activation: leaky_relu}
  - {name: resblocks.2.convs1.0, in_channels: 256, out_channels: 256, size: [2048], kernel: 11, padding: 5, activation: leaky_relu}
  - {name: resblocks.2.convs2.0, count: 3, in_channels: 256, out_channels: 256, size: [2048], kernel: 11, padding: 5, residual: before}
  - {name: resblocks.2.convs1.1, in_channels: 256, out_channels: 256, size: [2048], kernel: 11, padding: 15, dilation: 3, activation: leaky_relu}
  - {name: resblocks.2.convs1.2, in_channels: 256, out_channels: 256, size: [2048], kernel: 11, padding: 25, dilation: 5, activation: leaky_relu}
  - {name: resblocks.3.convs1.0, in_channels: 128, out_channels: 128, size: [8192], kernel: 3, padding: 1, activation: leaky_relu}
  - {name: resblocks.3.convs2.0, count: 3, in_channels: 128, out_channels: 128, size: [8192], kernel: 3, padding: 1, residual: before}
  - {name: resblocks.3.convs1.1, in_channels: 128, out_channels: 128, size: [8192], kernel: 3, padding: 3, dilation: 3, activation: leaky_relu}
  - {name: resblocks.3.convs1.2, in_channels: 128, out_channels: 128, size: [8192], kernel: 3, padding: 5, dilation: 5, activation: leaky_relu}
  - {name: resblocks.4.convs1.0, in_channels: 128, out_channels: 128, size: [8192], kernel: 7, padding: 3, activation: leaky_relu}
  - {name: resblocks.4.convs2.0, count: 3, in_channels: 128, out_channels: 128, size: [8192], kernel: 7, padding: 3, residual: before}
  - {name: resblocks.4.convs1.1, in_channels: 128, out_channels: 128, size: [8192], kernel: 7, padding: 9, dilation: 3, activation: leaky_relu}
  - {name: resblocks.4.convs1.2, in_channels: 128, out_channels: 128, size: [8192], kernel: 7, padding: 15, dilation: 5, activation: leaky_relu}
  - {name: resblocks.5.convs1.0, in_channels: 128, out_channels: 128, size: [8192], kernel: 11, padding: 5, activation: leaky_relu}
  - {name: resblocks.5.convs2.0, count: 3, in_channels: 128, out_channels: 128, size: [8192], kernel: 11, padding: 5, residual: before}
  - {name: resblocks.5.convs1.1, in_channels: 128, out_channels: 128, size: [8192], kernel: 11, padding: 15, dilation: 3, activation: leaky_relu}
  - {name: resblocks.5.convs1.2, in_channels: 128, out_channels: 128, size: [8192], kernel: 11, padding: 25, dilation: 5, activation: leaky_relu}
  - {name: resblocks.6.convs1.0, in_channels: 64, out_channels: 64, size: [32768], kernel: 3, padding: 1, activation: leaky_relu}
  - {name: resblocks.6.convs2.0, count: 3, in_channels: 64, out_channels: 64, size: [32768], kernel: 3, padding: 1, residual: before}
  - {name: resblocks.6.convs1.1, in_channels: 64, out_channels: 64, size: [32768], kernel: 3, padding: 3, dilation: 3, activation: leaky_relu}
  - {name: resblocks.6.convs1.2, in_channels: 64, out_channels: 64, size: [32768], kernel: 3, padding: 5, dilation: 5, activation: leaky_relu}
  - {name: resblocks.7.convs1.0, in_channels: 64, out_channels: 64, size: [32768], kernel: 7, padding: 3, activation: leaky_relu}
  - {name: resblocks.7.convs2.0, count: 3, in_channels: 64, out_channels: 64, size: [32768], kernel: 7, padding: 3, residual: before}
  - {name: resblocks.7.convs1.1, in_channels: 64, out_channels: 64, size: [32768], kernel: 7, padding: 9, dilation: 3, activation: leaky_relu}
  - {name: resblocks.7.convs1.2, in_channels: 64, out_channels: 64, size: [32768], kernel: 7, padding: 15, dilation: 5, activation: leaky_relu}
  - {name: resblocks.8.convs1.0, in_channels: 64, out_channels: 64, size: [32768], kernel: 11, padding: 5, activation: leaky_relu}
  - {name: resblocks.8.convs2.0, count: 3, in_channels: 64, out_channels: 64, size: [32768], kernel: 11, padding: 5, residual: before}
  - {name: resblocks.8.convs1.1, in_channels: 64, out_channels: 64, size: [32768], kernel: 11, padding: 15, dilation: 3, activation: leaky_relu}
  - {name: resblocks.8.convs1.2, in_channels: 64, out_channels: 64, size: [32768], kernel: 11, padding: 25, dilation: 5, activation: leaky_relu}
  - {name: resblocks.9.convs1.0, in_channels: 32, out_channels: 32, size: [131072], kernel: 3, padding: 1, activation: leaky_relu}
  - {name: resblocks.9.convs2.0, count: 3, in_channels: 32, out_channels: 32, size: [131072], kernel: 3, padding: 1, residual: before}
  - {name: resblocks.9.convs1.1, in_channels: 32, out_channels: 32, size: [131072], kernel: 3, padding: 3, dilation: 3, activation: leaky_relu}
  - {name: resblocks.9.convs1.2, in_channels: 32, out_channels: 32, size: [131072], kernel: 3, padding: 5, dilation: 5, activation: leaky_relu}
  - {name: resblocks.10.convs1.0, in_channels: 32, out_channels: 32, size: [131072], kernel: 7, padding: 3, activation: leaky_relu}
  - {name: resblocks.10.convs2.0, count: 3, in_channels: 32, out_channels: 32, size: [131072], kernel: 7, padding: 3, residual: before}
  - {name: resblocks.10.convs1.1, in_channels: 32, out_channels: 32, size: [131072], kernel: 7, padding: 9, dilation: 3, activation: leaky_relu}
  - {name: resblocks.10.convs1.2, in_channels: 32, out_channels: 32, size: [131072], kernel: 7, padding: 15, dilation: 5, activation: leaky_relu}
  - {name: resblocks.11.convs1.0, in_channels: 32, out_channels: 32, size: [131072], kernel: 11, padding: 5, activation: leaky_relu}
  - {name: resblocks.11.convs2.0, count: 3, in_channels: 32, out_channels: 32, size: [131072], kernel: 11, padding: 5, residual: before}
  - {name: resblocks.11.convs1.1, in_channels: 32, out_channels: 32, size: [131072], kernel: 11, padding: 15, dilation: 3, activation: leaky_relu}
  - {name: resblocks.11.convs1.2, in_channels: 32, out_channels: 32, size: [131072], kernel: 11, padding: 25, dilation: 5, activation: leaky_relu}
  - {name: conv_post, in_channels: 32, out_channels: 1, size: [131072], kernel: 7, padding: 3, activation: tanh}
