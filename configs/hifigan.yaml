# The HiFi-GAN vocoder on 512 mel frames, without its transposed convolutions.
# A layer that repeats has the name of its first occurrence.
defaults:
  dtype: f16
  batch: 4
problems:
  - {name: conv_pre, in_channels: 80, out_channels: 512, size: [512], kernel: 7, padding: 3}
  - {name: stage1.k3.d1, count: 4, in_channels: 256, out_channels: 256, size: [2048], kernel: 3, padding: 1}
  - {name: stage1.k3.d3, in_channels: 256, out_channels: 256, size: [2048], kernel: 3, padding: 3, dilation: 3}
  - {name: stage1.k3.d5, in_channels: 256, out_channels: 256, size: [2048], kernel: 3, padding: 5, dilation: 5}
  - {name: stage1.k7.d1, count: 4, in_channels: 256, out_channels: 256, size: [2048], kernel: 7, padding: 3}
  - {name: stage1.k7.d3, in_channels: 256, out_channels: 256, size: [2048], kernel: 7, padding: 9, dilation: 3}
  - {name: stage1.k7.d5, in_channels: 256, out_channels: 256, size: [2048], kernel: 7, padding: 15, dilation: 5}
  - {name: stage1.k11.d1, count: 4, in_channels: 256, out_channels: 256, size: [2048], kernel: 11, padding: 5}
  - {name: stage1.k11.d3, in_channels: 256, out_channels: 256, size: [2048], kernel: 11, padding: 15, dilation: 3}
  - {name: stage1.k11.d5, in_channels: 256, out_channels: 256, size: [2048], kernel: 11, padding: 25, dilation: 5}
  - {name: stage2.k3.d1, count: 4, in_channels: 128, out_channels: 128, size: [8192], kernel: 3, padding: 1}
  - {name: stage2.k3.d3, in_channels: 128, out_channels: 128, size: [8192], kernel: 3, padding: 3, dilation: 3}
  - {name: stage2.k3.d5, in_channels: 128, out_channels: 128, size: [8192], kernel: 3, padding: 5, dilation: 5}
  - {name: stage2.k7.d1, count: 4, in_channels: 128, out_channels: 128, size: [8192], kernel: 7, padding: 3}
  - {name: stage2.k7.d3, in_channels: 128, out_channels: 128, size: [8192], kernel: 7, padding: 9, dilation: 3}
  - {name: stage2.k7.d5, in_channels: 128, out_channels: 128, size: [8192], kernel: 7, padding: 15, dilation: 5}
  - {name: stage2.k11.d1, count: 4, in_channels: 128, out_channels: 128, size: [8192], kernel: 11, padding: 5}
  - {name: stage2.k11.d3, in_channels: 128, out_channels: 128, size: [8192], kernel: 11, padding: 15, dilation: 3}
  - {name: stage2.k11.d5, in_channels: 128, out_channels: 128, size: [8192], kernel: 11, padding: 25, dilation: 5}
  - {name: stage3.k3.d1, count: 4, in_channels: 64, out_channels: 64, size: [32768], kernel: 3, padding: 1}
  - {name: stage3.k3.d3, in_channels: 64, out_channels: 64, size: [32768], kernel: 3, padding: 3, dilation: 3}
  - {name: stage3.k3.d5, in_channels: 64, out_channels: 64, size: [32768], kernel: 3, padding: 5, dilation: 5}
  - {name: stage3.k7.d1, count: 4, in_channels: 64, out_channels: 64, size: [32768], kernel: 7, padding: 3}
  - {name: stage3.k7.d3, in_channels: 64, out_channels: 64, size: [32768], kernel: 7, padding: 9, dilation: 3}
  - {name: stage3.k7.d5, in_channels: 64, out_channels: 64, size: [32768], kernel: 7, padding: 15, dilation: 5}
  - {name: stage3.k11.d1, count: 4, in_channels: 64, out_channels: 64, size: [32768], kernel: 11, padding: 5}
  - {name: stage3.k11.d3, in_channels: 64, out_channels: 64, size: [32768], kernel: 11, padding: 15, dilation: 3}
  - {name: stage3.k11.d5, in_channels: 64, out_channels: 64, size: [32768], kernel: 11, padding: 25, dilation: 5}
  - {name: stage4.k3.d1, count: 4, in_channels: 32, out_channels: 32, size: [131072], kernel: 3, padding: 1}
  - {name: stage4.k3.d3, in_channels: 32, out_channels: 32, size: [131072], kernel: 3, padding: 3, dilation: 3}
  - {name: stage4.k3.d5, in_channels: 32, out_channels: 32, size: [131072], kernel: 3, padding: 5, dilation: 5}
  - {name: stage4.k7.d1, count: 4, in_channels: 32, out_channels: 32, size: [131072], kernel: 7, padding: 3}
  - {name: stage4.k7.d3, in_channels: 32, out_channels: 32, size: [131072], kernel: 7, padding: 9, dilation: 3}
  - {name: stage4.k7.d5, in_channels: 32, out_channels: 32, size: [131072], kernel: 7, padding: 15, dilation: 5}
  - {name: stage4.k11.d1, count: 4, in_channels: 32, out_channels: 32, size: [131072], kernel: 11, padding: 5}
  - {name: stage4.k11.d3, in_channels: 32, out_channels: 32, size: [131072], kernel: 11, padding: 15, dilation: 3}
  - {name: stage4.k11.d5, in_channels: 32, out_channels: 32, size: [131072], kernel: 11, padding: 25, dilation: 5}
  - {name: conv_post, in_channels: 32, out_channels: 1, size: [131072], kernel: 7, padding: 3}
