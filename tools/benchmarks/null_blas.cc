// A cuBLAS that does nothing, so that a matrix product takes only what a wrapper adds.

extern "C" int cublasLtMatmul() { return 0; }
