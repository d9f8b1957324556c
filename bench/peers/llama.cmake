# How llama-cpp-python is built for the benchmark.

# OpenBLAS can be faster than llama.cpp's own FP32 products. The benchmark tries both.
set(GGML_BLAS ON)
set(GGML_BLAS_VENDOR OpenBLAS CACHE STRING "")

# The parts that the benchmark does not call. The package forces the second one on in CMake's cache,
# so a -D option cannot switch it off.
set(LLAVA_BUILD OFF)
set(LLAMA_BUILD_COMMON OFF)
