# Layers that users have publicly reported as slow in other libraries.
problems:
  - {name: video_patch_embed, dtype: bf16, batch: 9216, in_channels: 3, out_channels: 1024, size: [2, 16, 16], kernel: [2, 16, 16], stride: [2, 16, 16]}
  - {name: llm_short_conv, dtype: bf16, batch: 1, in_channels: 12288, out_channels: 12288, size: [16384], kernel: 4, groups: 12288}
  - {name: dilated_depthwise, dtype: f16, batch: 32, in_channels: 256, out_channels: 256, size: [1024], kernel: 5, padding: 128, dilation: 64, groups: 256}
  - {name: replknet_31x31, dtype: f16, batch: 64, in_channels: 384, out_channels: 384, size: [32, 32], kernel: 31, padding: 15, groups: 384}
