# The transposed layers of HiFi-GAN, a U-Net, DCGAN, CycleGAN and a 3D U-Net.
defaults:
  transposed: true
  bias: true
problems:
  - {name: hifigan.up1, dtype: f16, batch: 4, in_channels: 512, out_channels: 256, size: [512], kernel: 8, stride: 4, padding: 2}
  - {name: hifigan.up2, dtype: f16, batch: 4, in_channels: 256, out_channels: 128, size: [2048], kernel: 8, stride: 4, padding: 2}
  - {name: hifigan.up3, dtype: f16, batch: 4, in_channels: 128, out_channels: 64, size: [8192], kernel: 8, stride: 4, padding: 2}
  - {name: hifigan.up4, dtype: f16, batch: 4, in_channels: 64, out_channels: 32, size: [32768], kernel: 8, stride: 4, padding: 2}
  - {name: unet.up1, dtype: f16, batch: 8, in_channels: 1024, out_channels: 512, size: [32, 32], kernel: 2, stride: 2}
  - {name: unet.up2, dtype: f16, batch: 8, in_channels: 512, out_channels: 256, size: [64, 64], kernel: 2, stride: 2}
  - {name: unet.up3, dtype: f16, batch: 8, in_channels: 256, out_channels: 128, size: [128, 128], kernel: 2, stride: 2}
  - {name: unet.up4, dtype: f16, batch: 8, in_channels: 128, out_channels: 64, size: [256, 256], kernel: 2, stride: 2}
  - {name: dcgan.up1, dtype: f16, batch: 128, in_channels: 512, out_channels: 256, size: [4, 4], kernel: 4, stride: 2, padding: 1}
  - {name: dcgan.up2, dtype: f16, batch: 128, in_channels: 256, out_channels: 128, size: [8, 8], kernel: 4, stride: 2, padding: 1}
  - {name: dcgan.up3, dtype: f16, batch: 128, in_channels: 128, out_channels: 64, size: [16, 16], kernel: 4, stride: 2, padding: 1}
  - {name: dcgan.up4, dtype: f16, batch: 128, in_channels: 64, out_channels: 3, size: [32, 32], kernel: 4, stride: 2, padding: 1}
  - {name: cyclegan.up1, dtype: bf16, batch: 4, in_channels: 256, out_channels: 128, size: [64, 64], kernel: 3, stride: 2, padding: 1, output_padding: 1}
  - {name: cyclegan.up2, dtype: bf16, batch: 4, in_channels: 128, out_channels: 64, size: [128, 128], kernel: 3, stride: 2, padding: 1, output_padding: 1}
  - {name: unet3d.up1, dtype: bf16, batch: 2, in_channels: 256, out_channels: 128, size: [16, 16, 16], kernel: 2, stride: 2}
  - {name: unet3d.up2, dtype: bf16, batch: 2, in_channels: 128, out_channels: 64, size: [32, 32, 32], kernel: 2, stride: 2}
  - {name: unet3d.up3, dtype: bf16, batch: 2, in_channels: 64, out_channels: 32, size: [64, 64, 64], kernel: 2, stride: 2}
