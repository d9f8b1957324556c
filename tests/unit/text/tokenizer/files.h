/* files.h: a folder of small files that lasts for one test. */
#pragma once

#include "text/tokenizer/tokenizer.h"

struct files {
    char folder[64];
};

void files_init(struct files *files);
void files_fini(struct files *files);

void files_write(const struct files *files, const char *name, const char *content);

/* The same with a double quote for each single one, which keeps JSON readable in C. */
void files_write_json(const struct files *files, const char *name, const char *content);

/* The tokens of a request, with a space between two. */
struct spelling {
    char text[256];
};
struct spelling spell(const struct tokenizer *tokenizer, const struct encode_request *request);
