/* string_store.h: memory for the strings that are computed for one request.
 *
 * Several streams may compute parts of a request at once, and its arena is for one thread. So the
 * strings lie apart until the store is closed, and then join that arena. */
#pragma once

#include "base/arena.h"

struct string_store;

/* In the arena, and charged to its quota. NULL if the arena fails. */
struct string_store *string_store_open(struct arena *arena, size_t limit_bytes);

/* By the arena's thread, once no other uses the store. Accepts NULL. */
void string_store_close(struct string_store *store);

/* Any thread. Uninitialised bytes, aligned for any type. */
MUST_CHECK enum status string_store_take(struct string_store *store, size_t size_bytes, void **out,
                                         struct error *err);

/* Any thread. Fails as taking so many bytes would by the limit. */
MUST_CHECK enum status string_store_check(struct string_store *store, size_t size_bytes,
                                          struct error *err);
