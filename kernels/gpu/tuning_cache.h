/* tuning_cache.h: which algorithm is best for which product, and the file that remembers it. */
#pragma once

#include "kernels/gpu/blas.h"

#define MAX_TUNING_ENTRIES 4096

/* All that may decide which algorithm is best. Compared and stored as bytes, so it has no padding.
 */
struct matmul_key {
    int32_t m, n, k; /* n is a row_bucket() */
    int32_t a_leading, b_leading, d_leading;
    uint8_t input_dtype, output_dtype, activation;
    uint8_t is_a_transposed, has_bias, allows_tf32;
    uint8_t zeros[2];
};

struct tuning_entry {
    struct matmul_key key;
    struct blas_algorithm best;
};

enum verdict {
    VERDICT_NONE, /* the library's own choice stands */
    VERDICT_PENDING,
    VERDICT_FOUND,
};

/* False for a product that is not of the kind that models repeat: one matrix, well aligned, whose
 * number of columns is all that varies. */
bool matmul_key_of(struct matmul_key *key, const struct gemm *gemm);

/* The product of a key, with no data. */
struct gemm matmul_key_gemm(const struct matmul_key *key);

/* A file holds the tuning results for one identity: a hash of the GPU, the driver and the build.
 */
struct tuning_cache {
    size_t count;
    struct tuning_entry at[MAX_TUNING_ENTRIES];
};

/* ST_NOT_FOUND if there is no file for this identity, and ST_INVALID if it is damaged. */
MUST_CHECK enum status tuning_cache_read(struct tuning_cache *cache, const char *path,
                                         uint64_t identity, struct error *err);

/* Makes the folder if need be. Whoever reads meanwhile sees the old file or the new one. */
MUST_CHECK enum status tuning_cache_write(const struct tuning_cache *cache, const char *path,
                                          uint64_t identity, struct error *err);
