/* gguf.h: which of a repository's GGUF files a type such as Q4_K_M names. Private to models/hub/.
 *
 * A type is a word of a file's name, in either case: NAME-Q4_K_M.gguf, name.q4_k_m.gguf or
 * Q4_K_M/NAME-Q4_K_M-00001-of-00002.gguf. A file's whole name serves too. */
#pragma once

#include "models/hub/cache.h"

/* The name of the file, or of its first part. A snapshot that cannot fetch is searched for what it
 * holds. ST_NOT_FOUND lists the types that there are. */
MUST_CHECK enum status hub_choose_gguf(const struct hub_snapshot *snapshot, struct hub_path *name,
                                       struct error *err);

/* For an id that has no type: fails, and lists them, if the repository has GGUF files. */
MUST_CHECK enum status hub_check_no_gguf(const struct hub_snapshot *snapshot, struct error *err);
