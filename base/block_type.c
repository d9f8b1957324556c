#include "base/block_type.h"

#define BLOCK_TYPE_ROW(name, gguf, weights, bytes) [BLOCK_##name] = {#name, gguf, weights, bytes},
const struct block_type_info block_type_table[BLOCK_TYPE_COUNT] = {BLOCK_TYPE_LIST(BLOCK_TYPE_ROW)};
