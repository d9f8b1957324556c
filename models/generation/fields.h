/* fields.h: reads the JSON of a generation request by tables of fields, whichever API it came by.
 *
 * A field is applied, passed over as harmless, or refused by name. One that is null is absent.
 * Fields are read in the order of their table, so a later row can rely on an earlier one. */
#pragma once

#include "formats/json/tree.h"
#include "models/generation/request.h"

struct field_reader {
    struct arena *arena;
    struct error *err;
    int max_depth;      /* of JSON that comes inside a string */
    bool takes_strings; /* for numbers and booleans too, as Triton's clients send them */
    char path[128];     /* to the value at fault, such as "messages[2].role" */
};

/* Reads a value into the place that its caller has chosen. */
typedef enum status field_fn(struct field_reader *reader, const struct json_tree *value,
                             void *place);

struct request_field {
    const char *key; /* NULL ends a table */
    field_fn *read;  /* NULL if it is harmless or refused */
    size_t offset;   /* of its place in the table's target */
    bool is_required, is_refused;

    /* The one value for which it is not refused, or NULL. "" also stands for [] and {}. */
    const char *neutral;
};

/* clang-format off */
#define HARMLESS_FIELD(name) {.key = (name)}
#define REFUSED_FIELD(name, unless) {.key = (name), .is_refused = true, .neutral = (unless)}
/* clang-format on */

/* Those that all APIs have. Their target is a `generation_request`. */
extern const struct request_field sampling_fields[];

/* Those that would change the answer. Each is refused unless the API's own table has a row for it.
 */
extern const struct request_field refused_fields[];

/* Reads an object's sampling fields into `request`, and then its `own` fields into `target`. A
 * field that no table has is logged once. The message of a failure starts with its path. */
MUST_CHECK enum status fields_read_request(struct field_reader *reader,
                                           const struct json_tree *object,
                                           struct generation_request *request,
                                           const struct request_field *own, void *target);

/* For what lies deeper. Each adds to the path of a failure. */

MUST_CHECK enum status field_read_table(struct field_reader *reader, const struct json_tree *object,
                                        const struct request_field *fields, void *target);
MUST_CHECK enum status field_read_optional(struct field_reader *reader,
                                           const struct json_tree *object, const char *key,
                                           field_fn *read, void *place);
MUST_CHECK enum status field_read_required(struct field_reader *reader,
                                           const struct json_tree *object, const char *key,
                                           field_fn *read, void *place);
MUST_CHECK enum status field_read_each(struct field_reader *reader, const struct json_tree *array,
                                       field_fn *read, void *place);

/* Plain values */

field_fn field_read_real;     /* a finite double */
field_fn field_read_count;    /* a size_t */
field_fn field_read_integer;  /* an int64_t */
field_fn field_read_bool;     /* a bool */
field_fn field_read_opposite; /* a bool, which is true for `false` */
field_fn field_read_text;     /* a struct text */
field_fn field_read_string;   /* a const char *, with no NUL inside */
field_fn field_keep_object;   /* a const struct json_tree * */
field_fn field_read_stops;    /* a string or a list of them, into a struct generation_request */
field_fn field_read_seed;     /* likewise */
field_fn field_refuse;        /* nothing */

/* One of a few strings, for which field_read_word() sets `index`. */
struct word_choice {
    const char *const *words; /* NULL ends them */
    int index;
};
field_fn field_read_word;

/* The place of the object's "type" among the words. */
MUST_CHECK enum status field_read_type(struct field_reader *reader, const struct json_tree *object,
                                       const char *const *words, int *out);

/* An object that has come as JSON inside a string. */
MUST_CHECK enum status field_parse_object(struct field_reader *reader, struct text json,
                                          struct json_tree *out);

/* Refuses the value: "expected WHAT, found a string". */
MUST_CHECK enum status field_expected(struct field_reader *reader, const struct json_tree *value,
                                      const char *what);
