/* check.c: loads a model as the daemon would, and again as the judge of that.
 *
 * The judge is the graph as it was written, with no passes, on the reference kernels, a request at
 * a time. The model itself runs as under load: its items are cut apart, and share one batch. */
#include "server/check/check.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "graph/runtime/runner.h"
#include "models/loading/source.h"
#include "models/plugin/plugins.h"
#include "server/check/compare.h"
#include "server/check/describe.h"
#include "server/check/generate.h"
#include "server/check/sample.h"
#include "server/check/trial.h"

#define EXIT_USAGE 2
#define JUDGE "the unfused graph on reference kernels"

/* A model, and the devices that it is placed on. */
/* A made-up input may well keep a loop from ending. */
#define MOST_LOOP_TRIPS 1000000

struct placed_model {
    struct device_set devices;
    struct model *loaded;
    struct model *model; /* that or its twin: the one that is being checked */
    struct program *program;
};

struct check {
    struct arena arena;
    struct check_arguments arguments;
    struct plugin_set *plugins;
    struct placed_model subject, judge;
    size_t mismatches;
};

/* Loading */

static enum status load(struct check *check, struct placed_model *placed, struct error *err)
{
    /* The daemon's limits are its operator's choice, so here only the machine has one. */
    size_t memory_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    struct model_config config = {
        .devices = &placed->devices,
        .limits = {memory_bytes, memory_bytes, .loop_trips = MOST_LOOP_TRIPS},
        .plugins = check->plugins,
        .fixes_seeds = true,
        .precision = placed == &check->judge ? PRECISION_AUTO : check->arguments.precision};

    const char *source = check->arguments.model;
    enum status status = model_load(source, source, &config, NULL, &placed->loaded, err);
    if (status != ST_OK)
        error_prefix(err, status == ST_UNSUPPORTED ? "%s is not supported" : "cannot load %s",
                     source);
    return status;
}

static void take_role(struct placed_model *placed, struct model *role)
{
    program_release(placed->program);
    placed->model = role;
    placed->program = model_program(role);
}

static enum status load_subject(struct check *check, struct error *err)
{
    const struct check_arguments *arguments = &check->arguments;
    TRY(plugins_open(arguments->plugins.at, arguments->plugins.count, &check->plugins, err));
    TRY(device_set_open(&check->subject.devices, arguments->devices.at, arguments->devices.count,
                        (int)arguments->threads, err));

    uint64_t started_ns = clock_now_ns();
    TRY(load(check, &check->subject, err));
    printf("%s loads, in %.0f ms\n", arguments->model, (double)(clock_now_ns() - started_ns) / 1e6);
    return ST_OK;
}

/* In the role that the subject has now. */
static enum status load_judge(struct check *check, struct error *err)
{
    struct placed_model *judge = &check->judge;
    if (!judge->loaded) {
        TRY(device_set_open(&judge->devices, (const char *[]){"cpu"}, 1, 1, err));
        judge->devices.host->kernel_count = 0;
        TRY(load(check, judge, err));
    }

    struct model *model = judge->loaded;
    bool is_twin = model->twin && model->task != check->subject.model->task;
    take_role(judge, is_twin ? model->twin : model);
    return ST_OK;
}

static void placed_model_fini(struct placed_model *placed)
{
    program_release(placed->program);
    model_destroy(placed->loaded);
    device_set_close(&placed->devices);
}

/* Running */

/* Two pieces show a wrong proof that items are independent as well as many would. */
static size_t cut_into_pieces(const struct binding *binding, bool cuts, struct piece *pieces)
{
    size_t count = 0;
    for (size_t i = 0; i < binding->task_count; i++) {
        const struct task *task = &binding->tasks[i];
        int64_t cut = cuts ? task->item_count / 2 : 0;
        if (cut > 0)
            pieces[count++] = (struct piece){.task = task, .item_count = cut};
        pieces[count++] =
            (struct piece){.task = task, .first_item = cut, .item_count = task->item_count - cut};
    }
    return count;
}

static enum status run_tasks(struct check *check, const struct placed_model *placed,
                             struct device *device, struct binding *binding, struct error *err)
{
    struct piece *pieces = ARENA_NEW(&check->arena, struct piece, 2 * binding->task_count);
    if (!pieces)
        return fail_no_memory(err);

    bool is_judge = placed == &check->judge;
    size_t count = cut_into_pieces(binding, !is_judge, pieces);
    size_t batch_size = is_judge ? 1 : count;

    struct runner *runner;
    TRY(runner_create(device, placed->devices.host, &runner, err));
    for (size_t i = 0; i < count; i += batch_size)
        runner_run(runner, &pieces[i], batch_size);
    runner_destroy(runner);

    for (size_t i = 0; i < count; i++)
        if (pieces[i].status != ST_OK)
            return fail(err, pieces[i].status, "%s", pieces[i].error.text);
    return binding_next_round(binding, err);
}

static enum status run_stages(struct check *check, const struct placed_model *placed,
                              struct device *device, struct binding *binding, struct error *err)
{
    for (;;) {
        enum stop stop;
        TRY(binding_proceed_alone(binding, &stop, err));
        if (stop == STOP_AT_END || !device)
            return ST_OK;
        while (binding->task_count > 0)
            TRY(run_tasks(check, placed, device, binding, err));
    }
}

/* With no device, it only binds. Either way the binding is finished, and its outputs last. */
static enum status run_request(struct check *check, const struct placed_model *placed,
                               struct device *device, const struct request *request,
                               struct binding *binding, struct error *err)
{
    binding_init(binding, placed->model, request, &check->arena);
    enum status status = run_stages(check, placed, device, binding, err);
    if (status == ST_OK && !device)
        describe_request(request, binding);

    binding_fini(binding);
    return status;
}

/* A binding has the model's outputs in order, since none of a loaded model is optional. */
static enum status ask_judge(struct check *check, const struct request *request,
                             struct sample *sample, struct error *err)
{
    struct binding binding;
    fflush(stdout); /* the reference kernels take their time */
    TRY(run_request(check, &check->judge, check->judge.devices.host, request, &binding, err));
    for (size_t i = 0; i < binding.output_count; i++)
        sample->expected[i] = binding.outputs[i].tensor;
    return ST_OK;
}

/* Below 0: that of each output's type. */
static const double usual_tolerances[] = {
    [PRECISION_AUTO] = -1,  [PRECISION_F32] = -1,    [PRECISION_TF32] = 1e-2,
    [PRECISION_F16] = 1e-2, [PRECISION_BF16] = 5e-2, [PRECISION_INT8] = 1e-1,
};

/* The model knows what `auto` came to. */
static double tolerance_of(const struct check *check)
{
    double asked = check->arguments.tolerance;
    return asked >= 0 ? asked : usual_tolerances[check->subject.model->config.precision];
}

static enum status compare_on(struct check *check, struct device *device,
                              const struct request *request, const struct sample *sample,
                              struct error *err)
{
    struct binding binding;
    TRY(run_request(check, &check->subject, device, request, &binding, err));

    printf("\nOutputs on %s, against %s\n", device->name,
           sample->expected_count > 0 ? "the given ones" : JUDGE);
    for (size_t i = 0; i < binding.output_count; i++) {
        const struct named_tensor *output = &binding.outputs[i];
        if (tensor_is_present(&sample->expected[i]))
            check->mismatches += !compare_output(output->name, &output->tensor,
                                                 &sample->expected[i], tolerance_of(check));
        else
            printf("  %s: not compared\n", output->name);
    }
    return ST_OK;
}

static enum status check_sample(struct check *check, struct sample *sample, struct error *err)
{
    struct request request;
    struct binding binding;
    TRY(sample_request(check->subject.model, sample, &check->arena, &request, err));
    TRY(run_request(check, &check->subject, NULL, &request, &binding, err));
    if (check->arguments.skips_run)
        return ST_OK;

    if (sample->expected_count == 0)
        TRY(ask_judge(check, &request, sample, err));
    for (size_t i = 0; i < check->subject.devices.count; i++)
        TRY(compare_on(check, check->subject.devices.serving[i], &request, sample, err));
    return ST_OK;
}

/* Generators */

/* The reference kernels do not round the inputs of quantized products. */
static double logprob_tolerance(const struct check *check)
{
    const struct check_arguments *arguments = &check->arguments;
    bool rounds = arguments->tolerance < 0 && has_quantized_weights(check->subject.program);
    return rounds ? usual_tolerances[PRECISION_INT8] : tolerance_of(check);
}

/* Continues the prompt, and has the judge score the same tokens. */
static enum status check_prompt(struct check *check, const char *prompt, struct error *err)
{
    struct trial_request asked;
    struct trial_result got, expected;
    struct binding binding;
    const struct generator_info *generator = check->subject.model->generator;
    trial_continue(&asked, generator, prompt);
    TRY(run_request(check, &check->subject, check->subject.devices.serving[0], &asked.request,
                    &binding, err));
    TRY(trial_read(binding.generation, &check->arena, &got, err));
    describe_continuation(binding.generation);

    trial_score(&asked, generator, prompt, got.ids);
    fflush(stdout);
    TRY(run_request(check, &check->judge, check->judge.devices.host, &asked.request, &binding,
                    err));
    TRY(trial_read(binding.generation, &check->arena, &expected, err));

    printf("\nOutputs, against " JUDGE "\n");
    check->mismatches +=
        !compare_output("logprobs", &got.logprobs, &expected.logprobs, logprob_tolerance(check));
    return ST_OK;
}

/* Expected outputs are a twin's. */
static enum status check_generator(struct check *check, struct error *err)
{
    const struct check_arguments *arguments = &check->arguments;
    size_t outputs = model_as_text(check->subject.loaded) ? 0 : arguments->outputs.count;
    if (arguments->inputs.count + arguments->sizes.count + arguments->data_sets.count + outputs > 0)
        return fail(err, ST_INVALID,
                    "the model generates text: use --text, not --input, --output, --dim or "
                    "--data-set");
    if (arguments->skips_run || arguments->outputs.count > 0)
        return ST_OK;

    TRY(load_judge(check, err));
    for (size_t i = 0; i < arguments->texts.count; i++)
        TRY(check_prompt(check, arguments->texts.at[i], err));
    return arguments->texts.count > 0 ? ST_OK : check_prompt(check, "One, two, three,", err);
}

/* The command */

static enum status check_data_set(struct check *check, const char *folder, struct error *err)
{
    struct sample sample;
    TRY(sample_from_data_set(check->subject.model, folder, &check->arena, &sample, err));
    printf("\nRequest from %s\n", folder);
    return check_sample(check, &sample, err);
}

static enum status check_from_arguments(struct check *check, struct error *err)
{
    const struct check_arguments *arguments = &check->arguments;
    const struct model *model = check->subject.model;
    struct sample sample;
    TRY(sample_from_arguments(model, arguments, &check->arena, &sample, err));

    if (sample.expected_count == 0 && !arguments->skips_run)
        TRY(load_judge(check, err));

    bool generates = model->task == TASK_NONE && sample.expected_count == 0 &&
                     arguments->inputs.count < model->input_count;
    if (generates)
        TRY(generate_inputs(check->judge.program ? check->judge.program : check->subject.program,
                            arguments, &check->arena, sample.inputs, err));

    printf("\nRequest\n");
    enum status status = check_sample(check, &sample, err);
    if (status == ST_INVALID && generates)
        error_append(err, "\nThese inputs were generated. Choose others with --dim or --input.");
    return status;
}

/* The reference kernels would take minutes for one window of sound. */
static enum status check_transcriber(const struct check_arguments *arguments, struct error *err)
{
    if (arguments->inputs.count + arguments->outputs.count + arguments->sizes.count +
            arguments->texts.count + arguments->data_sets.count >
        0)
        return fail(err, ST_INVALID,
                    "the model takes sound, so it is only loaded: give no request");

    printf("\nThe model loads. No recording is run through it.\n");
    return ST_OK;
}

static enum status check_role(struct check *check, struct model *role, struct error *err)
{
    take_role(&check->subject, role);
    if (check->subject.loaded->twin)
        printf("\nAs %s\n", role->generator ? "a generator"
                            : role->image   ? "an embedder of images"
                                            : "an embedder");
    describe_model(role, check->subject.program);
    if (role->generator)
        return check_generator(check, err);
    if (role->speech)
        return check_transcriber(&check->arguments, err);

    struct words data_sets = check->arguments.data_sets;
    for (size_t i = 0; i < data_sets.count; i++)
        TRY(check_data_set(check, data_sets.at[i], err));
    return data_sets.count > 0 ? ST_OK : check_from_arguments(check, err);
}

static enum status check_model(struct check *check, struct error *err)
{
    TRY(load_subject(check, err));
    for (struct model *role = check->subject.loaded; role; role = role->twin)
        TRY(check_role(check, role, err));

    if (check->mismatches > 0)
        return fail(err, ST_INVALID, "%zu of the outputs did not match", check->mismatches);
    return ST_OK;
}

int check_main(int argc, char **argv)
{
    struct check check = {0};
    struct error err;
    int exit_status = EXIT_SUCCESS;
    log_set_level(LOG_LEVEL_WARNING);

    if (check_arguments_parse(&check.arguments, argv + (argc > 0), &check.arena, &err) != ST_OK) {
        fprintf(stderr, "tensord check: %s\nTry 'tensord check --help'.\n", err.text);
        exit_status = EXIT_USAGE;
    } else if (check.arguments.wants_help) {
        check_print_help(stdout);
    } else if (check_model(&check, &err) != ST_OK) {
        fflush(stdout);
        fprintf(stderr, "tensord check: %s\n", err.text);
        exit_status = EXIT_FAILURE;
    }

    placed_model_fini(&check.judge);
    placed_model_fini(&check.subject);
    plugins_close(check.plugins);
    arena_fini(&check.arena);
    return exit_status;
}
