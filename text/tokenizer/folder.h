/* folder.h: turns the files of a checkpoint's folder into one description of the tokenizer that
 * transformers' AutoTokenizer makes of them. A setting that it acts on is applied or refused. */
#pragma once

#include "text/tokenizer/description.h"

MUST_CHECK enum status
folder_describe(const char *folder, struct tokenizer_description *description, struct error *err);

/* Of its tokenizer.json alone, as the `tokenizers` library reads that. The limit among the traits
 * is that of the file's truncation. */
MUST_CHECK enum status folder_describe_file(const char *folder,
                                            struct tokenizer_description *description,
                                            struct error *err);
