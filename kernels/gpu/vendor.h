/* vendor.h: the only place in this folder that knows CUDA from HIP.
 *
 * The two runtimes differ mostly in their prefix, so GPU(Malloc) is cudaMalloc or hipMalloc. After
 * one of GPU_FATAL_ERRORS a device does no more work for this process. There are others,
 * which gpu_stream_wait() tells by their coming back. */
#pragma once

#ifdef __HIP_PLATFORM_AMD__

#ifdef __cplusplus
/* These bring in C++'s streams, which have a fail() of their own. */
#pragma push_macro("fail")
#undef fail
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#pragma pop_macro("fail")
#else
#include <hip/hip_runtime_api.h>
#endif

#define GPU(name) hip##name
#define GPU_OUT_OF_MEMORY hipErrorOutOfMemory
#define GPU_FATAL_ERRORS                                                                  \
    hipErrorIllegalAddress, hipErrorLaunchFailure, hipErrorLaunchTimeOut, hipErrorAssert, \
        hipErrorECCNotCorrectable, hipErrorNoDevice
#define GPU_MAX_BLOCKS ((int64_t)UINT32_MAX / BLOCK_THREADS) /* a grid counts its threads */
#define GPU_GRID_CONSTANT
#define GPU_HAS_MMA_PROGRAMS 0
#define gpu_pinned_alloc(out, size_bytes) \
    hipHostMalloc(out, size_bytes, hipHostMallocPortable | hipHostMallocMapped)
#define gpu_pinned_free hipHostFree
#define gpu_shuffle_xor(value, lanes) __shfl_xor(value, lanes)
typedef hipDeviceProp_t gpu_properties;

#else

#ifdef __cplusplus
#include <cuda_fp16.h>
#endif
#include <cuda_runtime_api.h>

#define GPU(name) cuda##name
#define GPU_OUT_OF_MEMORY cudaErrorMemoryAllocation
#define GPU_FATAL_ERRORS                                                                       \
    cudaErrorIllegalAddress, cudaErrorLaunchFailure, cudaErrorLaunchTimeout, cudaErrorAssert,  \
        cudaErrorECCUncorrectable, cudaErrorNoDevice, cudaErrorHardwareStackError,             \
        cudaErrorIllegalInstruction, cudaErrorMisalignedAddress, cudaErrorInvalidAddressSpace, \
        cudaErrorInvalidPc, cudaErrorNvlinkUncorrectable, cudaErrorUnknown
#define GPU_MAX_BLOCKS ((int64_t)INT32_MAX)
#define GPU_GRID_CONSTANT __grid_constant__
#define GPU_HAS_MMA_PROGRAMS 1
#define gpu_pinned_alloc(out, size_bytes) \
    cudaHostAlloc(out, size_bytes, cudaHostAllocPortable | cudaHostAllocMapped)
#define gpu_pinned_free cudaFreeHost
#define gpu_shuffle_xor(value, lanes) __shfl_xor_sync(~0U, value, lanes)
typedef struct cudaDeviceProp gpu_properties;

#endif

typedef GPU(Error_t) gpu_result;
typedef GPU(Stream_t) gpu_stream_handle;
