/* text_routes.c: the bodies of the text routes, from the router to the reply, with no transport. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/fuzz/route_rig.h"

static const char *const fixtures[] = {"bert-embedder", "qwen3-embedder", "bert-reranker",
                                       "distilbert-classifier"};

static const char *const task_fixtures[] = {"bert.entities", "bert.answers", "bert.masks",
                                            "bert.candidates"};

/* The other routes list or change the models. */
static const char *paths[] = {"/v1/embeddings",
                              "/v2/rerank",
                              "/embed",
                              "/rerank",
                              "/predict",
                              "/tokenize",
                              "/models/qwen3-embedder/embed",
                              "/models/bert.entities",
                              "/models/bert.answers",
                              "/models/bert.masks",
                              "/models/bert.candidates"};

static struct route_rig rig = {
    .paths = {paths, COUNT_OF(paths)},
    .default_models.by_role = {[ROLE_ANY] = "bert-embedder",
                               [ROLE_EMBEDDER] = "bert-embedder",
                               [ROLE_CLASSIFIER] = "bert-reranker"},
};

static void link_file(const char *folder, const char *fixture, const char *name)
{
    const char *part = path_join(&rig.arena, source_path("tests/fixtures/tasks").text, fixture);
    REQUIRE(part);
    const char *file = path_join(&rig.arena, part, name),
               *link = path_join(&rig.arena, folder, name);
    REQUIRE(file && link && symlink(file, link) == 0);
}

/* These checkpoints share a tokenizer. */
static const char *assemble(const char *fixture)
{
    const char *folder = path_join(&rig.arena, scratch_folder(), fixture);
    REQUIRE(folder && mkdir(folder, 0700) == 0);
    link_file(folder, fixture, "config.json");
    link_file(folder, fixture, "model.safetensors");
    link_file(folder, "wordpiece", "tokenizer.json");
    link_file(folder, "wordpiece", "tokenizer_config.json");
    return folder;
}

static void start(void)
{
    const char *sources[COUNT_OF(fixtures) + COUNT_OF(task_fixtures)];
    struct path folder = source_path("tests/fixtures/checkpoints");
    for (size_t i = 0; i < COUNT_OF(fixtures); i++)
        REQUIRE((sources[i] = path_join(&rig.arena, folder.text, fixtures[i])));
    for (size_t i = 0; i < COUNT_OF(task_fixtures); i++)
        sources[COUNT_OF(fixtures) + i] = assemble(task_fixtures[i]);
    route_rig_start(&rig, (struct string_list){sources, COUNT_OF(sources)});
}

bool fuzz_text(struct text input)
{
    if (!rig.api.catalog)
        start();
    return route_rig_post(&rig, input);
}
