/* builtins.h: the filters, tests, methods and functions that a template can call. */
#pragma once

#include "text/template/object.h"

#define JINJA_MAX_PARAMETERS 4

struct jinja_arguments {
    struct object positional;   /* a tuple, which does not outlive the call */
    const struct object *named; /* names and values by turns */
    size_t named_count;
};

struct jinja_call {
    struct object self;                     /* what is filtered or tested, or has the method */
    struct object at[JINJA_MAX_PARAMETERS]; /* by parameter; absent if not given */
    struct jinja_arguments rest;            /* what the parameters did not take */
    int variant;
};

typedef struct object jinja_builtin_fn(struct jinja *jinja, const struct jinja_call *call);

/* A table of them ends with a zeroed row. */
struct jinja_builtin {
    const char *name;
    jinja_builtin_fn *call;
    const char *parameters[JINJA_MAX_PARAMETERS];
    size_t required_count;
    int variant;     /* for a function that serves several rows */
    bool takes_rest; /* accepts arguments beyond its parameters */
};

extern const struct jinja_builtin jinja_functions[];
extern const struct jinja_builtin jinja_tests[];
extern const struct jinja_builtin jinja_scalar_filters[];
extern const struct jinja_builtin jinja_sequence_filters[];

/* Each gives NULL for a name that we lack. */
const struct jinja_builtin *jinja_find_builtin(struct jinja *jinja,
                                               const struct jinja_builtin *table, struct text name);
const struct jinja_builtin *jinja_find_filter(struct jinja *jinja, struct text name);
const struct jinja_builtin *jinja_find_method(struct jinja *jinja, struct object self,
                                              struct text name);

struct object jinja_call_builtin(struct jinja *jinja, const struct jinja_builtin *builtin,
                                 struct object self, struct jinja_arguments arguments);

/* Fails if a namespace may not have an attribute of this name. */
void jinja_check_attribute_name(struct jinja *jinja, struct object name);
