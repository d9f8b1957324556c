/* describe.h: a model, as the admin routes word it. Private to this folder. */
#pragma once

#include "formats/json/writer.h"
#include "server/catalog/catalog.h"

/* These two add members to the open object. */
void admin_write_summary(struct json_writer *json, const struct survey_row *row);
void admin_write_progress(struct json_writer *json, const struct load_progress *progress);

/* The latest version in detail, and a line for each. After a change, a model that the catalog lacks
 * is one that has just left it. */
MUST_CHECK enum status admin_write_model(struct json_writer *json, const char *key,
                                         struct catalog *catalog, const char *name,
                                         struct error *err);
