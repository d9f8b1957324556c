/* settings.h: whether the options' sections have their models. changes.h declares the rest. */
#pragma once

#include "server/catalog/catalog.h"

/* Refuses a section that has no source and is about no model. If a repository may yet get a model
 * of that name, it only warns. Blocks. */
MUST_CHECK enum status manifest_check_sections(const struct manifest *manifest,
                                               const struct catalog *catalog, struct error *err);
