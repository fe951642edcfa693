/* Puts the wrappers that a job calls most on one page for each version of CUDA. An operator of PyTorch pushes
   the shim's pages out of the processor's caches, and finding one again is much of what a wrapper costs. */
SECTIONS {
  .text.launches : {
    . = ALIGN(4096);
    *(.text.stallwatch_cuda11_cudaLaunchKernel .text.stallwatch_cuda11_cudaGetLastError)
    *(.text.stallwatch_cublasLtMatmul_11 .text.stallwatch_cublasGemm*Ex_11 .text.stallwatch_cublasSgemm_v2_11)
    . = ALIGN(4096);
    *(.text.stallwatch_cuda12_cudaLaunchKernel .text.stallwatch_cuda12_cudaGetLastError)
    *(.text.stallwatch_cublasLtMatmul_12 .text.stallwatch_cublasGemm*Ex_12 .text.stallwatch_cublasSgemm_v2_12)
    . = ALIGN(4096);
    *(.text.stallwatch_cuda13___cudaLaunchKernel .text.stallwatch_cuda13_cudaGetLastError)
    *(.text.stallwatch_cublasLtMatmul_13 .text.stallwatch_cublasGemm*Ex_13 .text.stallwatch_cublasSgemm_v2_13)
  }
} INSERT BEFORE .text;
