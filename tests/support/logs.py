"""Lines from the logs of MIOpenDriver and cutlass_profiler, and the layer that they name."""

import rows

NHWC = "--in_layout NHWC --fil_layout NHWC --out_layout NHWC"
MIOPEN = f"./bin/MIOpenDriver convfp16 -n 32 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 {NHWC} -m conv -g 1 -F 1 -t 1"
MIOPEN_NCHW = MIOPEN.replace(f" {NHWC}", "")  # MIOpen logs no layout that is the default
CUTLASS = "cutlass_profiler --operation=Conv2d --conv_kind=fprop --n=32 --h=56 --w=56 --Activation=f16:nhwc"
LOGGED = f"MIOpen(HIP): Command [LogCmdConvolution] {MIOPEN}"
RESULT = """
        Provider: CUTLASS
   OperationKind: conv2d
       Operation: cutlass_tensorop_s16816fprop_optimized_f16_128x128_32x5_nhwc

       Arguments: --conv_kind=fprop --n=32 --h=56 --w=56 --c=64 --k=64 --r=3 --s=3 --p=56 --q=56 --g=1 --pad_h=1  \\
                  --pad_w=1 --stride_h=1 --stride_w=1 --dilation_h=1 --dilation_w=1 --Activation=f16:nhwc  \\
                  --Filter=f16:nhwc --Output=f32:nhwc --conv_mode=cross --iterator_algorithm=optimized --alpha=1  \\
                  --beta=0 --split_k_mode=serial --split_k_slices=1 --eq_gemm_provider=none --op_class=tensorop  \\
                  --accum=f32 --cta_m=128 --cluster_m=1 --stages=5 --warps_m=2 --inst_m=16 --min_cc=80

         Runtime: 0.02  ms
"""
RESULTS_CSV = """\
Problem,Provider,OperationKind,Operation,Disposition,Status,conv_kind,n,h,w,c,k,r,s,Activation,Flops/Byte,Runtime,GB/s
1,CUTLASS,conv2d,cutlass_tensorop_h1688fprop,passed,success,fprop,32,56,56,64,64,3,3,f16:nhwc,287,0.02,1284.5
1,cuDNN,conv2d,cutlass_tensorop_h1688fprop,passed,success,fprop,32,56,56,64,64,3,3,f16:nhwc,287,0.03,856.3
"""


def layer(**fields):
    return rows.problem(name="", **fields)
