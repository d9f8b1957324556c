#include "models/loading/source.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "formats/gguf.h"
#include "models/hub/hub.h"
#include "models/loading/witness.h"
#include "models/text/model.h"

enum source_kind {
    SOURCE_FILE,
    SOURCE_FOLDER,
    SOURCE_HUB,
};

static bool is_onnx_path(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, ".onnx") == 0;
}

/* A mistyped file is not looked for there. */
bool source_may_be_hub(const char *source)
{
    bool names_file = is_onnx_path(source) || gguf_is_path(source);
    return hub_is_id(source) && (!names_file || strchr(source, ':'));
}

/* What exists here wins over the hub. */
static enum source_kind kind_of(const char *source)
{
    struct stat facts;
    if (stat(source, &facts) == 0)
        return S_ISDIR(facts.st_mode) ? SOURCE_FOLDER : SOURCE_FILE;
    return source_may_be_hub(source) ? SOURCE_HUB : SOURCE_FILE;
}

char *source_default_name(struct arena *arena, const char *source)
{
    enum source_kind kind = kind_of(source);
    if (kind == SOURCE_HUB)
        return arena_strndup(arena, source, strcspn(source, "@"));

    /* "." and a slash at the end do not name a folder. A link keeps its own name. */
    char resolved[PATH_MAX];
    size_t length = strlen(source);
    if (kind == SOURCE_FOLDER && source[length - 1] == '.' && realpath(source, resolved))
        length = strlen(source = resolved);
    while (length > 1 && source[length - 1] == '/')
        length--;

    const char *slash = memrchr(source, '/', length);
    const char *name = slash ? slash + 1 : source;
    if (kind == SOURCE_FILE && gguf_is_path(name))
        return arena_strndup(arena, name, gguf_part_of(name).stem_length);

    const char *dot = kind == SOURCE_FILE ? strrchr(name, '.') : NULL;
    return arena_strndup(arena, name, (size_t)((dot && dot > name ? dot : source + length) - name));
}

enum status source_fetch(const char *source, struct hub_access *hub, struct error *err)
{
    char snapshot[PATH_MAX];
    if (kind_of(source) == SOURCE_HUB)
        return hub_resolve(source, hub, snapshot, sizeof snapshot, err);
    if (stat(source, &(struct stat){0}) == 0)
        return ST_OK;

    int cause = errno;
    return fail(err, file_open_status(cause), "cannot open %s: %s", source, strerror(cause));
}

/* `auto` is the same as `f32`, unless it leaves an export or a generator's cache in 16 bits. */
static enum precision precision_in_effect(const struct model *model)
{
    enum dtype written = model->text ? model->text->export_dtype : DT_NONE;
    bool is_f32 = model->config.precision == PRECISION_AUTO && !model->generator &&
                  written != DT_F16 && written != DT_BF16;
    return is_f32 ? PRECISION_F32 : model->config.precision;
}

/* A file that changes can fail the load in any way, so the change is the cause to report. */
static enum status conclude(struct witness *witness, enum status status, struct model **model,
                            struct error *err)
{
    struct error change;
    enum status verdict = witness_verify(witness, &change);
    if (verdict != ST_OK) {
        if (status == ST_OK) {
            model_destroy(*model);
            *model = NULL;
        }
        return fail(err, verdict, "%s", change.text);
    }
    TRY(status);

    for (struct model *role = *model; role; role = role->twin)
        witness_mix(witness, precision_in_effect(role));
    for (struct model *role = *model; role; role = role->twin)
        snprintf(role->fingerprint, sizeof role->fingerprint, "%016" PRIx64, witness->fingerprint);
    return ST_OK;
}

/* Some programs keep GGUF files under their checksums. If it cannot be read, its loader says so. */
static bool starts_as_gguf(const char *path)
{
    struct error ignored;
    struct file file;
    if (file_open(&file, path, &ignored) != ST_OK)
        return false;

    char start[4];
    bool is_read = file_read(&file, 0, start, sizeof start, &ignored) == ST_OK;
    file_close(&file);
    return is_read && memcmp(start, "GGUF", sizeof start) == 0;
}

enum status model_load(const char *name, const char *source, const struct model_config *config,
                       struct load_monitor *monitor, struct model **out, struct error *err)
{
    enum source_kind kind = kind_of(source);
    char snapshot[PATH_MAX];
    if (kind == SOURCE_HUB) {
        TRY(hub_resolve(source, monitor ? &monitor->hub : &(struct hub_access){0}, snapshot,
                        sizeof snapshot, err));
        source = snapshot;
    }

    bool is_gguf = kind != SOURCE_FOLDER &&
                   (gguf_is_path(source) || (!is_onnx_path(source) && starts_as_gguf(source)));
    struct witness witness;
    witness_init(&witness, monitor);
    enum status status;
    if (is_gguf)
        status = model_load_gguf(name, source, config, out, err);
    else if (kind == SOURCE_FILE)
        status = model_load_onnx(name, source, config, out, err);
    else
        status = model_load_checkpoint(name, source, config, out, err);
    status = conclude(&witness, status, out, err);
    witness_fini(&witness);
    return status;
}
