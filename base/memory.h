/* memory.h: host memory for weights and workspaces. */
#pragma once

#include <stddef.h>

/* Uninitialised and aligned to a cache line; large blocks sit on huge pages where the system
 * allows. NULL on failure. Release it with free(). */
void *memory_alloc(size_t size_bytes);
