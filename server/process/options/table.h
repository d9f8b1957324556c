/* table.h: the one description of every option. Private to this folder. */
#pragma once

#include "server/process/options/options.h"

#define VARIABLE_PREFIX "TENSORD_"

#define USUAL_HTTP "127.0.0.1:8000"
#define USUAL_GRPC "127.0.0.1:8001"
#define USUAL_ADMIN "127.0.0.1:8002"

struct option;

struct unit {
    const char *suffix;
    uint64_t factor;
};

struct option_type {
    enum status (*set)(const struct option *option, const char *text, struct options *options,
                       struct error *err);
    bool is_action; /* is for the command line alone */
    bool repeats;
    const struct unit *units;
    const char *description; /* of an amount, for errors */
};

struct option {
    const char *name;
    const char *placeholder;
    const struct option_type *type;
    size_t offset;
    const char *default_text; /* in the form that the variable takes */
    const char *help;
    size_t least, most;  /* of an amount; 0 for `most` stands for MAX_AMOUNT */
    bool follows_memory; /* its default is at most a quarter of what the process may use */
    const char *heading; /* of the group that it begins */
};

/* It ends with a zeroed entry. */
extern const struct option option_table[];
extern const size_t option_count;

struct flag_form option_form(size_t flag);

/* NULL if there is none. */
const struct option *option_find(const char *name);

/* People also write max_body_bytes and MAX_BODY_BYTES. */
void option_respell(char *name);

MUST_CHECK enum status string_list_append(struct string_list *list, const char *text,
                                          struct arena *arena, struct error *err);

/* Sets the options of a config file, but for those that are marked as given; and marks them. */
MUST_CHECK enum status options_read_file(struct options *options, const char *path, bool *is_given,
                                         struct error *err);
