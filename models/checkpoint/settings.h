/* settings.h: typed access to a checkpoint's JSON files.
 *
 * A setting that is absent or null gives the fallback. One of the wrong type fails the graph, with
 * the file and the key, and gives the fallback too. */
#pragma once

#include <jansson.h>

#include "graph/ir/graph.h"

struct settings {
    struct graph *graph; /* takes the errors */
    const char *path;
    json_t *json; /* NULL if there is no such file */
};

/* A file that holds an object, or one that holds a list. The caller ends the result with
 * settings_close(). */
struct settings settings_open(struct graph *graph, const char *folder, const char *name);
struct settings settings_open_list(struct graph *graph, const char *folder, const char *name);
void settings_close(struct settings *settings);

/* The object under a key, which lasts as long as its parent. */
struct settings settings_child(const struct settings *settings, const char *key);

/* NULL if it is absent or null. */
json_t *setting_json(const struct settings *settings, const char *key);

/* A whole number from 0 to INT32_MAX. With REQUIRED as the fallback, it must be there and be 1 or
 * more. */
#define REQUIRED (-2)
int64_t setting_count(const struct settings *settings, const char *key, int64_t fallback);

/* A whole number from 1 to INT32_MAX, but for the fallback. */
int64_t setting_size(const struct settings *settings, const char *key, int64_t fallback);

double setting_real(const struct settings *settings, const char *key, double fallback);
bool setting_bool(const struct settings *settings, const char *key, bool fallback);
const char *setting_string(const struct settings *settings, const char *key, const char *fallback);

/* Whether the setting is this string. */
bool setting_is(const struct settings *settings, const char *key, const char *word);

/* Whether it is anything but absent, null or an empty object. */
bool setting_has_content(const struct settings *settings, const char *key);

/* Fails the graph: the setting asks for something that we lack. */
void setting_refuse(const struct settings *settings, const char *key);

/* Refuses any string but `only`. */
void setting_require(const struct settings *settings, const char *key, const char *only);

/* Refuses any number but `only`. */
void setting_require_real(const struct settings *settings, const char *key, double only);

/* Refuses a switch that is on. */
void setting_forbid(const struct settings *settings, const char *key);

/* Refuses any key with content but those of the list, which ends with NULL. */
void settings_refuse_others(const struct settings *settings, const char *const *known);
