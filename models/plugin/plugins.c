/* plugins.c: loads plugins, and checks all that they say about their ops. */
#include "models/plugin/plugins.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/file.h"
#include "base/macros.h"
#include "kernels/kernel.h"

#define ENTRY_SYMBOL "tensord_plugin_entry"
#define KNOWN_FLAGS ((uint32_t)TENSORD_OP_NEVER_REFUSES)

/* Version 1.0's structs end with these fields, and no plugin has smaller ones. */
#define BYTES_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)NULL)->field))
#define LEAST_PLUGIN_BYTES BYTES_THROUGH(struct tensord_plugin, op_count)
#define LEAST_OP_BYTES BYTES_THROUGH(struct tensord_op, rocm)

struct plugin_set {
    struct arena arena;
    void **libraries;
    size_t library_count;
    struct plugin_op *ops;
    size_t op_count;
};

const struct plugin_op *plugins_find(const struct plugin_set *plugins, const char *domain,
                                     const char *name)
{
    for (size_t i = 0; plugins && i < plugins->op_count; i++) {
        const struct tensord_op *op = &plugins->ops[i].definition;
        if (strcmp(op->domain, domain) == 0 && strcmp(op->name, name) == 0)
            return &plugins->ops[i];
    }
    return NULL;
}

/* Checking an op */

/* 0 for a type that we do not know. */
static size_t field_bytes(int32_t type)
{
    static const size_t sizes[] = {
        [TENSORD_ATTRIBUTE_FLOAT] = sizeof(float),
        [TENSORD_ATTRIBUTE_INT] = sizeof(int64_t),
        [TENSORD_ATTRIBUTE_STRING] = sizeof(const char *),
        [TENSORD_ATTRIBUTE_FLOATS] = sizeof(struct tensord_floats),
        [TENSORD_ATTRIBUTE_INTS] = sizeof(struct tensord_ints),
    };
    return (size_t)type < COUNT_OF(sizes) ? sizes[type] : 0;
}

static enum status check_attributes(const struct tensord_op *op, struct error *err)
{
    for (size_t i = 0; i < op->attribute_count; i++) {
        if (!op->attributes || !op->attributes[i].name)
            return fail(err, ST_INVALID, "its attribute %zu has no name", i);

        const struct tensord_attribute *attribute = &op->attributes[i];
        size_t size_bytes = field_bytes(attribute->type);
        if (size_bytes == 0)
            return fail(err, ST_INVALID, "attribute '%s' has the unknown type %" PRId32,
                        attribute->name, attribute->type);
        if (size_bytes > op->parameters_bytes ||
            attribute->offset > op->parameters_bytes - size_bytes)
            return fail(err, ST_INVALID,
                        "attribute '%s' takes %zu bytes at offset %zu, but parameters_bytes is %zu",
                        attribute->name, size_bytes, attribute->offset, op->parameters_bytes);
    }
    return ST_OK;
}

static enum status check_op(const struct tensord_op *op, struct error *err)
{
    if (!*op->domain || strcmp(op->domain, "ai.onnx") == 0)
        return fail(err, ST_INVALID, "its domain is ONNX's own; choose one such as com.example");
    if (op->flags & ~KNOWN_FLAGS)
        return fail(err, ST_INVALID, "it has the unknown flags %#" PRIx32,
                    op->flags & ~KNOWN_FLAGS);
    if (op->input_count > PLUGIN_MAX_OPERANDS || op->optional_input_count >= op->input_count)
        return fail(err, ST_UNSUPPORTED,
                    "it has %" PRIu32 " inputs, of which %" PRIu32
                    " are optional; an op has 1 to %d, and the first is required",
                    op->input_count, op->optional_input_count, PLUGIN_MAX_OPERANDS);
    if (op->output_count < 1 || op->output_count > PLUGIN_MAX_OPERANDS)
        return fail(err, ST_UNSUPPORTED, "it has %" PRIu32 " outputs; an op has 1 to %d",
                    op->output_count, PLUGIN_MAX_OPERANDS);
    if (!op->infer || !op->cpu)
        return fail(err, ST_INVALID, "it has no '%s' function", op->infer ? "cpu" : "infer");
    return check_attributes(op, err);
}

/* Loading */

static const char *make_label(struct arena *arena, const struct tensord_op *op)
{
    size_t size_bytes = strlen(op->domain) + strlen(op->name) + sizeof ".";
    char *label = arena_alloc(arena, size_bytes);
    if (label)
        snprintf(label, size_bytes, "%s.%s", op->domain, op->name);
    return label;
}

static enum status add_op(struct plugin_set *plugins, const char *path,
                          const struct tensord_op *given, size_t index, struct error *err)
{
    if (!given || given->struct_bytes < LEAST_OP_BYTES)
        return fail(err, ST_INVALID, "op %zu: its struct_bytes must be sizeof(struct tensord_op)",
                    index);
    if (!given->domain || !given->name)
        return fail(err, ST_INVALID, "op %zu: it needs a domain and a name", index);

    struct arena *arena = &plugins->arena;
    struct plugin_op op = {.label = make_label(arena, given), .path = arena_strdup(arena, path)};
    struct plugin_op *ops = arena_grow(arena, plugins->ops, plugins->op_count, sizeof *ops);
    if (!op.label || !op.path || !ops)
        return fail_no_memory(err);
    plugins->ops = ops;
    memcpy(&op.definition, given, MIN(given->struct_bytes, sizeof op.definition));

    const struct plugin_op *twin = plugins_find(plugins, given->domain, given->name);
    if (twin)
        return fail(err, ST_INVALID, "op %s: %s has defined it already", op.label, twin->path);

    enum status status = check_op(&op.definition, err);
    if (status == ST_OK)
        ops[plugins->op_count++] = op;
    else
        error_prefix(err, "op %s", op.label);
    return status;
}

static enum status check_plugin(const struct tensord_plugin *plugin, struct error *err)
{
    if (!plugin)
        return fail(err, ST_INVALID, "its " ENTRY_SYMBOL "() returned NULL");
    if (plugin->version_major != TENSORD_OP_VERSION_MAJOR ||
        plugin->version_minor > TENSORD_OP_VERSION_MINOR)
        return fail(err, ST_UNSUPPORTED,
                    "it was built for version %" PRIu32 ".%" PRIu32
                    " of tensord/op.h, and this tensord has %d.%d; build it against that header",
                    plugin->version_major, plugin->version_minor, TENSORD_OP_VERSION_MAJOR,
                    TENSORD_OP_VERSION_MINOR);
    if (plugin->struct_bytes < LEAST_PLUGIN_BYTES)
        return fail(err, ST_INVALID, "its struct_bytes must be sizeof(struct tensord_plugin)");
    if (!plugin->ops || plugin->op_count == 0)
        return fail(err, ST_INVALID, "it lists no ops");
    return ST_OK;
}

static enum status open_library(const char *path, void **out, struct error *err)
{
    struct file file;
    TRY(file_open(&file, path, err));
    file_close(&file);

    /* Given a bare name, dlopen() would search the system's folders, and not this one. */
    char *located;
    if (asprintf(&located, "%s%s", strchr(path, '/') ? "" : "./", path) < 0)
        return fail_no_memory(err);

    /* It stays mapped, since a GPU runtime in it may have threads and exit handlers. */
    *out = dlopen(located, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    free(located);
    return *out ? ST_OK : fail(err, ST_INVALID, "%s", dlerror());
}

static enum status add_plugin(struct plugin_set *plugins, const char *path, struct error *err)
{
    void *library;
    TRY(open_library(path, &library, err));
    plugins->libraries[plugins->library_count++] = library;

    const struct tensord_plugin *(*entry)(void) =
        (const struct tensord_plugin *(*)(void))dlsym(library, ENTRY_SYMBOL);
    if (!entry)
        return fail(err, ST_INVALID,
                    "it has no symbol " ENTRY_SYMBOL "; list its ops with TENSORD_PLUGIN()");

    const struct tensord_plugin *plugin = entry();
    TRY(check_plugin(plugin, err));
    for (size_t i = 0; i < plugin->op_count; i++)
        TRY(add_op(plugins, path, plugin->ops[i], i, err));
    return ST_OK;
}

enum status plugins_open(const char *const *paths, size_t count, struct plugin_set **out,
                         struct error *err)
{
    struct plugin_set *plugins = calloc(1, sizeof *plugins);
    if (!plugins || !(plugins->libraries = ARENA_NEW(&plugins->arena, void *, count))) {
        free(plugins);
        return fail_no_memory(err);
    }

    for (size_t i = 0; i < count; i++) {
        enum status status = add_plugin(plugins, paths[i], err);
        if (status != ST_OK) {
            error_prefix(err, "cannot load plugin %s", paths[i]);
            plugins_close(plugins);
            return status;
        }
    }
    *out = plugins;
    return ST_OK;
}

void plugins_close(struct plugin_set *plugins)
{
    if (!plugins)
        return;

    for (size_t i = 0; i < plugins->library_count; i++)
        dlclose(plugins->libraries[i]);
    arena_fini(&plugins->arena);
    free(plugins);
}
