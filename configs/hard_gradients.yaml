# Gradients and transposed layers that broke other libraries.
problems:
  - {name: pointwise_128_to_16, dtype: f16, batch: 64, in_channels: 128, out_channels: 16, size: [28, 28], kernel: 1, direction: dgrad}
  - {name: stride_2_onto_257, dtype: f32, batch: 4, in_channels: 256, out_channels: 512, size: [257, 257], kernel: 3, stride: 2, direction: dgrad}
  - {name: split_sums_rounded_to_bf16, dtype: bf16, batch: 8, in_channels: 16, out_channels: 16, size: [16, 16, 16], kernel: 1, direction: wgrad}
  - {name: weight_gradient_past_2e31, dtype: f16, batch: 240, in_channels: 1024, out_channels: 1024, size: [162, 92], kernel: 3, padding: 1, direction: wgrad}
  - {name: depthwise_24_stride_2, dtype: f32, batch: 1, in_channels: 24, out_channels: 24, size: [6, 6], kernel: 3, stride: 2, padding: 1, groups: 24, direction: wgrad}
  - {name: output_plane_256x256, dtype: f32, batch: 2, in_channels: 1, out_channels: 32, size: [258, 258, 34], kernel: 3, direction: wgrad}
  - {name: bias_gradient_sticks_at_256, dtype: bf16, batch: 1, in_channels: 1, out_channels: 2, size: [80, 80], kernel: 3, stride: 2, padding: 1, bias: true, direction: wgrad}
  - {name: backward_300_times_forward, dtype: f32, batch: 32, in_channels: 8, out_channels: 8, size: [32, 32], kernel: 5, padding: 2, direction: wgrad}
  - {name: depthwise_upsampler, dtype: f32, batch: 16, in_channels: 512, out_channels: 512, size: [32], kernel: 6, stride: 3, padding: 2, groups: 512, transposed: true, output_padding: 1}
  - {name: stride_2_dilation_2, dtype: f32, batch: 1, in_channels: 1, out_channels: 1, size: [3, 3], kernel: 3, stride: 2, padding: 2, dilation: 2, transposed: true}
  - {name: volume_differs_between_runs, dtype: f32, batch: 1, in_channels: 32, out_channels: 16, size: [32, 32, 10], kernel: 4, stride: 2, padding: 1, transposed: true}
  - {name: stride_2_one_tap, dtype: f32, batch: 1, in_channels: 1, out_channels: 1, size: [1, 2], kernel: 1, stride: 2, transposed: true}
  - {name: stride_16_two_taps, dtype: f32, batch: 1, in_channels: 4, out_channels: 4, size: [8], kernel: 2, stride: 16, transposed: true}
  - {name: column_buffer_past_2e31, dtype: f32, batch: 1, in_channels: 32, out_channels: 128, size: [32, 128, 160], kernel: 5, stride: 2, padding: 2, transposed: true, output_padding: 1}
