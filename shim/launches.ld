/* Puts the wrappers that a job calls most on one page for each version of CUDA. An operator of PyTorch pushes
   the shim's pages out of the processor's caches, and finding one again is much of what a wrapper costs. The
   wrapper of the GPU's allocator serves all versions, and goes with the latest. */
SECTIONS {
  .text.launches : {
    . = ALIGN(4096);
    *(.text.stallwatch_cuda11_cudaLaunchKernel)
    *(.text.stallwatch_cublasLtMatmul_11 .text.stallwatch_cublasGemm*Ex_11 .text.stallwatch_cublasSgemm_v2_11)
    . = ALIGN(4096);
    *(.text.stallwatch_cuda12_cudaLaunchKernel)
    *(.text.stallwatch_cublasLtMatmul_12 .text.stallwatch_cublasGemm*Ex_12 .text.stallwatch_cublasSgemm_v2_12)
    . = ALIGN(4096);
    *(.text.stallwatch_cuda13___cudaLaunchKernel .text.gpu_blocks)
    *(.text.stallwatch_cublasLtMatmul_13 .text.stallwatch_cublasGemm*Ex_13 .text.stallwatch_cublasSgemm_v2_13)
  }
} INSERT BEFORE .text;

/* Likewise, these variables are all that a launch reads or writes outside its thread and its tables. They fit one line
   of the cache, and for each version another holds the functions that those wrappers go on to. The lines of the
   allocators follow, to be on the same page. */
SECTIONS {
  .bss.launches : ALIGN(64) {
    *(.bss.*shim9launchersE .bss.*last_streamE .bss.*shared_processE .bss.*stepping_positionE .bss.*open_capturesE)
    *(.bss.*has_counted_launchE* .bss.*follows_gpuE*)
    . = ALIGN(64);
    *(.bss.*_cuda11_cudaLaunchKernelE4real)
    *(.bss.*_cublasLtMatmul_11E4real .bss.*_cublasGemm*Ex_11E4real .bss.*_cublasSgemm_v2_11E4real)
    . = ALIGN(64);
    *(.bss.*_cuda12_cudaLaunchKernelE4real)
    *(.bss.*_cublasLtMatmul_12E4real .bss.*_cublasGemm*Ex_12E4real .bss.*_cublasSgemm_v2_12E4real)
    . = ALIGN(64);
    *(.bss.*_cuda13___cudaLaunchKernelE4real)
    *(.bss.*_cublasLtMatmul_13E4real .bss.*_cublasGemm*Ex_13E4real .bss.*_cublasSgemm_v2_13E4real)
    *(.bss.*shim5poolsE*)
  }
} INSERT AFTER .bss;
