/* heap.h: how the daemon has the C library keep its memory. Only glibc's is tuned. */
#pragma once

#include <stddef.h>

/* Before any other thread starts. */
void heap_init(void);

/* Returns to the kernel what is free. Other threads wait to allocate meanwhile. */
void heap_settle(void);

/* What the process holds once it has returned what is free, at the same cost. */
size_t heap_measure(void);
