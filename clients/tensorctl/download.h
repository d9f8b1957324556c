/* download.h: brings one file from the hub to the disk. */
#pragma once

#include "clients/tensorctl/origin.h"
#include "clients/tensorctl/progress.h"

/* The bytes collect in PATH.incomplete, where a later call resumes, and become PATH once their
 * checksum is right. The caller holds the file's lock. */
MUST_CHECK enum status download(struct hub_origin *origin, const struct origin_file *file,
                                const char *path, struct progress shown, struct error *err);
