/* stowage.h: takes a resting object of a library out of memory, and puts it back where it was.
 *
 * nghttp2 and OpenSSL each keep some pages for a connection, and those are mostly zeros. Stowing
 * copies the other bytes aside, and returns the pages to the kernel. The object keeps its address,
 * so nothing needs to be known about what is in it. Nobody may touch it until it is unstowed;
 * AddressSanitizer checks that. */
#pragma once

#include <stddef.h>

struct stowage;

/* Stows the whole pages of a block, which must start on one. Returns NULL, and leaves it as it is,
 * if there are none or memory is short. */
struct stowage *stow(void *block, size_t size_bytes);

/* Cannot fail. It clears the pointer, which may be NULL already. */
void unstow(struct stowage **owned);
