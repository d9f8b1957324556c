/* object.h: the values of a template, which are Python's objects. They are passed by value, and
 * only a namespace ever changes. A function fails the run where Python would raise an exception. */
#pragma once

#include "text/template/jinja.h"

#define OBJECT_KINDS(X)                                                              \
    X(ABSENT, "nothing")      /* an argument not given, or a variable not set */     \
    X(UNDEFINED, "undefined") /* its text is the name that was looked for, if any */ \
    X(NONE, "none")                                                                  \
    X(BOOL, "a boolean")                                                             \
    X(INTEGER, "an integer")                                                         \
    X(HUGE, "an integer beyond 64 bits") /* kept as text, to be printed */           \
    X(FLOAT, "a float")                                                              \
    X(STRING, "a string")                                                            \
    X(LIST, "a list")                                                                \
    X(TUPLE, "a tuple")                                                              \
    X(RANGE, "a range")                                                              \
    X(VIEW, "a view of a dict")                                                      \
    X(GENERATOR, "a generator") /* its items are computed at once */                 \
    X(DICT, "a dict")                                                                \
    X(NAMESPACE, "a namespace")                                                      \
    X(LOOP, "a loop")                                                                \
    X(MACRO, "a macro")                                                              \
    X(FUNCTION, "a function")                                                        \
    X(METHOD, "a method") /* named, but not called on the spot */

#define OBJECT_KIND_ENUM(name, words) OBJECT_##name,
enum __attribute__((packed)) object_kind {
    OBJECT_KINDS(OBJECT_KIND_ENUM)
};

/* A set of kinds. */
#define KIND(name) (1U << OBJECT_##name)
#define WHOLE_KINDS (KIND(BOOL) | KIND(INTEGER))
#define NUMBER_KINDS (WHOLE_KINDS | KIND(FLOAT))
#define ARRAY_KINDS (KIND(LIST) | KIND(TUPLE))
#define SEQUENCE_KINDS (ARRAY_KINDS | KIND(STRING) | KIND(RANGE))
#define KEY_KINDS (NUMBER_KINDS | KIND(STRING) | KIND(NONE) | KIND(UNDEFINED))
#define SIZED_KINDS (SEQUENCE_KINDS | KIND(VIEW) | KIND(DICT) | KIND(UNDEFINED))

struct object {
    enum object_kind kind;
    bool is_literal; /* from the conversation; a string in a store has marks instead */
    bool is_markup;  /* a string that the filter `safe` has made */
    uint32_t count;  /* of items, or of a string's characters */
    union {
        int64_t integer; /* also a boolean, and the start of a range */
        double real;
        const char *bytes;
        const struct object *items;
        struct dict *dict; /* also a namespace */
        struct jinja_loop *loop;
        const struct syntax *macro;
        const struct jinja_builtin *function;
    };
    union {
        size_t length; /* of `bytes` */
        int64_t step;
        bool *is_spent; /* a generator's */
    };
    struct store *store; /* of a string or a list that was joined */
};

struct dict {
    struct object *keys, *values;
    const uint32_t *order; /* of the keys, for a binary search */
    uint32_t count;
};

static inline bool object_is(struct object object, unsigned kinds)
{
    return (1U << object.kind & kinds) != 0;
}

/* Whether an optional argument has a value other than none. */
static inline bool object_is_given(struct object object)
{
    return !object_is(object, KIND(ABSENT) | KIND(NONE));
}

static inline struct text object_text(struct object object)
{
    return (struct text){object.bytes, object.length};
}

static inline struct object object_none(void)
{
    return (struct object){.kind = OBJECT_NONE};
}

static inline struct object object_undefined(struct text name)
{
    return (struct object){OBJECT_UNDEFINED, .bytes = name.bytes, .length = name.length};
}

static inline struct object object_bool(bool value)
{
    return (struct object){OBJECT_BOOL, .integer = value};
}

static inline struct object object_integer(int64_t value)
{
    return (struct object){OBJECT_INTEGER, .integer = value};
}

static inline struct object object_float(double value)
{
    return (struct object){OBJECT_FLOAT, .real = value};
}

static inline struct object object_array(enum object_kind kind, const struct object *items,
                                         size_t count)
{
    return (struct object){kind, .count = (uint32_t)count, .items = items};
}

/* Of an array or a range. */
static inline struct object object_at(struct object sequence, size_t index)
{
    if (sequence.kind == OBJECT_RANGE)
        return object_integer(sequence.integer + (int64_t)index * sequence.step);
    return sequence.items[index];
}

/* object.c */

const char *object_kind_name(struct object object);

/* Fails with "expected WHAT, but found ...". */
noreturn void object_reject(struct jinja *jinja, struct object object, const char *what);

int64_t object_need_integer(struct jinja *jinja, struct object object);
double object_need_real(struct jinja *jinja, struct object object);
bool object_is_true(struct object object);
size_t object_length(struct jinja *jinja, struct object object);

/* What iterating over it gives, as a list. */
struct object object_items(struct jinja *jinja, struct object iterable);
struct object object_generator(struct jinja *jinja, struct object list);
struct object object_range(struct jinja *jinja, int64_t start, int64_t stop, int64_t step);
struct object object_tuple(struct jinja *jinja, const struct object *items, size_t count);

/* The result has the left one's kind. */
struct object list_join(struct jinja *jinja, struct object left, struct object right);
void list_append(struct jinja *jinja, struct object *list, struct object item);

/* compare.c */

enum comparison {
    COMPARE_EQUAL,
    COMPARE_UNEQUAL,
    COMPARE_LESS,
    COMPARE_LESS_OR_EQUAL,
    COMPARE_GREATER,
    COMPARE_GREATER_OR_EQUAL,
    COMPARE_IN,
    COMPARE_NOT_IN,
};

bool objects_equal(struct jinja *jinja, struct object a, struct object b);
bool objects_compare(struct jinja *jinja, enum comparison comparison, struct object a,
                     struct object b);

/* Negative, zero or positive. */
typedef int object_order_fn(struct jinja *jinja, struct object a, struct object b);
object_order_fn objects_order;

/* The indices of the list's items, in the order of a stable sort. */
uint32_t *objects_sort(struct jinja *jinja, struct object list, object_order_fn *order);

/* dict.c */

/* From keys and values by turns. A key that comes again keeps its place and takes the new value. */
struct object dict_make(struct jinja *jinja, const struct object *pairs, size_t pair_count);

/* The value, or NULL. */
struct object *dict_find(struct jinja *jinja, const struct dict *dict, struct object key);
void dict_set(struct jinja *jinja, struct dict *dict, struct object key, struct object value);

/* A list of (key, value) tuples. */
struct object dict_pairs(struct jinja *jinja, const struct dict *dict);

/* arithmetic.c */

enum arithmetic {
    ARITHMETIC_ADD,
    ARITHMETIC_SUBTRACT,
    ARITHMETIC_MULTIPLY,
    ARITHMETIC_DIVIDE,
    ARITHMETIC_FLOOR_DIVIDE,
    ARITHMETIC_MODULO,
    ARITHMETIC_POWER,
    ARITHMETIC_CONCATENATE, /* ~ */
};

struct object objects_combine(struct jinja *jinja, enum arithmetic arithmetic, struct object a,
                              struct object b);

/* The number times 1 or -1. */
struct object object_signed(struct jinja *jinja, struct object number, int sign);

/* subscript.c */

struct object object_attribute(struct jinja *jinja, struct object object, struct object name);
struct object object_item(struct jinja *jinja, struct object object, struct object key);
struct object object_slice(struct jinja *jinja, struct object sequence, struct object start,
                           struct object stop, struct object step);

/* print.c */

/* Python's str() and repr(). */
struct object object_str(struct jinja *jinja, struct object object);
struct object object_repr(struct jinja *jinja, struct object object);

/* As json.dumps() takes them. */
struct dump_options {
    struct object indent, separators;
    bool ensures_ascii, sorts_keys;
};

struct object object_json(struct jinja *jinja, struct object object,
                          const struct dump_options *options);

/* As markupsafe.escape(). */
struct object object_html(struct jinja *jinja, struct object object);
