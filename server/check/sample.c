#include "server/check/sample.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/text.h"
#include "server/check/tensor_file.h"

static enum status sample_init(const struct model *model, struct arena *arena, struct sample *out,
                               struct error *err)
{
    *out = (struct sample){.inputs = ARENA_NEW(arena, struct tensor, model->input_count),
                           .expected = ARENA_NEW(arena, struct tensor, model->output_count)};
    return out->inputs && out->expected ? ST_OK : fail_no_memory(err);
}

/* A model's inputs or its outputs, and where their tensors go. */
struct sample_ports {
    const char *kind;
    const struct port *ports;
    size_t count;
    struct tensor *tensors;
};

static struct sample_ports inputs_of(const struct model *model, const struct sample *sample)
{
    return (struct sample_ports){"input", model->inputs, model->input_count, sample->inputs};
}

static struct sample_ports outputs_of(const struct model *model, const struct sample *sample)
{
    return (struct sample_ports){"output", model->outputs, model->output_count, sample->expected};
}

/* From flags */

static enum status read_assigned(struct sample_ports side, const char *word, struct arena *arena,
                                 struct error *err)
{
    for (size_t i = 0; i < side.count; i++) {
        const char *path = assigned_to(word, side.ports[i].name);
        if (path && tensor_is_present(&side.tensors[i]))
            return fail(err, ST_INVALID, "%s '%s' is given twice", side.kind, side.ports[i].name);
        if (path)
            return tensor_file_read(path, arena, &side.tensors[i], err);
    }

    error_set(err, "--%s %s: the model has no such %s; it has", side.kind, word, side.kind);
    for (size_t i = 0; i < side.count; i++)
        error_append(err, "%s '%s'", i > 0 ? "," : "", side.ports[i].name);
    return ST_INVALID;
}

static enum status make_texts(struct words given, struct arena *arena, struct tensor *out,
                              struct error *err)
{
    static const char *const ours[] = {
        "Hello.",
        "Two texts of different lengths share one batch, and each must get the answer that it "
        "would get alone.",
    };
    const char *const *strings = given.count > 0 ? given.at : ours;
    size_t count = given.count > 0 ? given.count : COUNT_OF(ours);

    struct text *texts = ARENA_NEW(arena, struct text, count);
    if (!texts)
        return fail_no_memory(err);
    for (size_t i = 0; i < count; i++)
        texts[i] = (struct text){strings[i], strlen(strings[i])};

    *out = tensor_dense(texts, DT_BYTES, &(struct shape){1, {(int64_t)count}});
    return ST_OK;
}

/* A PNG file of 5 x 4 pixels, which the model's processor enlarges. */
static enum status make_image(struct arena *arena, struct tensor *out, struct error *err)
{
    const char *file =
        "iVBORw0KGgoAAAANSUhEUgAAAAUAAAAECAIAAADJUWIXAAAAS0lEQVR42gFAAL//AQAAAEgARQoAx0kARQoA"
        "yAMPAD41AFIYABv9AORAAGgDGABe+QDc/gDjQABpBAD0BA//PxcA9h8A9ugA8AkA/9Y4EnYZmsgzAAAAAElF"
        "TkSuQmCC";
    return make_texts((struct words){.at = &file, .count = 1}, arena, out, err);
}

enum status sample_from_arguments(const struct model *model,
                                  const struct check_arguments *arguments, struct arena *arena,
                                  struct sample *out, struct error *err)
{
    if (model->text && arguments->inputs.count + arguments->sizes.count > 0)
        return fail(err, ST_INVALID, "the model takes text: use --text, not --input or --dim");
    if (model->image) {
        size_t texts = model->twin ? 0 : arguments->texts.count;
        if (arguments->inputs.count + arguments->outputs.count + arguments->sizes.count + texts > 0)
            return fail(err, ST_INVALID,
                        "the model takes images, and is checked on one of ours: leave out --input, "
                        "--output, --dim and --text");
        TRY(sample_init(model, arena, out, err));
        return make_image(arena, out->inputs, err);
    }
    if (!model->text && arguments->texts.count > 0)
        return fail(err, ST_INVALID, "the model takes tensors: use --input, not --text");

    TRY(sample_init(model, arena, out, err));
    for (size_t i = 0; i < arguments->inputs.count; i++)
        TRY(read_assigned(inputs_of(model, out), arguments->inputs.at[i], arena, err));
    for (size_t i = 0; i < arguments->outputs.count; i++)
        TRY(read_assigned(outputs_of(model, out), arguments->outputs.at[i], arena, err));
    out->expected_count = arguments->outputs.count;

    /* Nobody can expect an output of inputs that we make up. */
    bool needs_texts = model->text && (out->expected_count == 0 || arguments->texts.count > 0);
    for (size_t i = 0; needs_texts && i < model->input_count; i++)
        if (i == 0 || !model->inputs[i].optional)
            TRY(make_texts(arguments->texts, arena, &out->inputs[i], err));
    return ST_OK;
}

/* From a data set */

static enum status read_numbered(struct sample_ports side, const char *folder, struct arena *arena,
                                 struct error *err)
{
    char path[PATH_MAX];
    for (size_t i = 0;; i++) {
        if (snprintf(path, sizeof path, "%s/%s_%zu.pb", folder, side.kind, i) >= PATH_MAX)
            return fail(err, ST_INVALID, "the path of the data set is too long");
        if (i == side.count)
            break;
        TRY(tensor_file_read(path, arena, &side.tensors[i], err));
    }

    if (access(path, F_OK) == 0)
        return fail(err, ST_INVALID, "%s is one too many: the model's %ss number %zu", path,
                    side.kind, side.count);
    return ST_OK;
}

enum status sample_from_data_set(const struct model *model, const char *folder, struct arena *arena,
                                 struct sample *out, struct error *err)
{
    if (model->text || model->image)
        return fail(err, ST_INVALID, "the model takes %s; for a data set, name its ONNX file",
                    model->text ? "text" : "images");

    TRY(sample_init(model, arena, out, err));
    out->expected_count = model->output_count;
    TRY(read_numbered(inputs_of(model, out), folder, arena, err));
    return read_numbered(outputs_of(model, out), folder, arena, err);
}

enum status sample_request(const struct model *model, const struct sample *sample,
                           struct arena *arena, struct request *out, struct error *err)
{
    struct named_tensor *inputs = ARENA_NEW(arena, struct named_tensor, model->input_count);
    if (!inputs)
        return fail_no_memory(err);

    *out = (struct request){.inputs = inputs};
    for (size_t i = 0; i < model->input_count; i++)
        if (tensor_is_present(&sample->inputs[i]))
            inputs[out->input_count++] =
                (struct named_tensor){model->inputs[i].name, sample->inputs[i]};
    return ST_OK;
}
