/* folder.h: turns the files of a checkpoint's folder into one description, in the form of
 * tokenizer.json, with the changes that transformers makes to it. */
#pragma once

#include "text/spec.h"

/* The caller releases `*spec`. `*source` is the name of the main file, for messages. */
MUST_CHECK enum status folder_describe(const char *folder, json_t **spec, const char **source,
                                       struct tokenizer_traits *traits, struct error *err);
