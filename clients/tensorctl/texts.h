/* texts.h: the texts of a file that has one on each line, plain or as JSON Lines. */
#pragma once

#include <jansson.h>

#include "clients/tensorctl/arguments.h"
#include "clients/tensorctl/lines.h"

/* What a text file's blank line means. In JSON Lines it is always skipped. */
enum blank_rule {
    BLANK_SKIP,
    BLANK_KEEP,   /* it is a text like any other */
    BLANK_REFUSE, /* an error, unless only blank lines follow */
};

struct texts {
    struct lines lines; /* its number is that of the last text */
    enum {
        TEXTS_UNDECIDED, /* until the first line that is not blank */
        TEXTS_PLAIN,
        TEXTS_JSON,
    } format;
    const char *field;
    enum blank_rule blank_rule;
    uint64_t count;       /* of texts so far */
    uint64_t hash;        /* of those texts, with their lines' numbers */
    uint64_t first_blank; /* the first line that was skipped, or 0 */
};

/* Reads --input-format and --field. */
MUST_CHECK enum status texts_open(struct texts *texts, const char *path,
                                  const struct arguments *arguments, enum blank_rule blank_rule,
                                  struct error *err);

/* Safe on a zeroed struct, and after a failure. */
void texts_close(struct texts *texts);

/* A JSON string for the caller to release, or NULL at the end. A file with no texts is an error. */
MUST_CHECK enum status texts_next(struct texts *texts, json_t **text, struct error *err);

/* Reads on until `count` texts have been read in all, or to the end. */
MUST_CHECK enum status texts_skip_to(struct texts *texts, uint64_t count, struct error *err);

/* Whether a file's name ends so, in either case. */
bool has_extension(const char *path, const char *extension);

/* Whether it ends as those of JSON Lines files do. */
bool has_json_extension(const char *path);
