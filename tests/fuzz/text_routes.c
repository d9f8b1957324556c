/* text_routes.c: the bodies of the text routes, from the router to the reply, with no transport. */
#include "base/file.h"
#include "tests/fuzz/route_rig.h"

static const char *const fixtures[] = {"bert-embedder", "qwen3-embedder", "bert-reranker",
                                       "distilbert-classifier"};

/* The other routes list or change the models. */
static const char *paths[] = {"/v1/embeddings",
                              "/v2/rerank",
                              "/embed",
                              "/rerank",
                              "/predict",
                              "/tokenize",
                              "/models/qwen3-embedder/embed"};

static struct route_rig rig = {
    .paths = {paths, COUNT_OF(paths)},
    .default_models.by_role = {[ROLE_ANY] = "bert-embedder",
                               [ROLE_EMBEDDER] = "bert-embedder",
                               [ROLE_CLASSIFIER] = "bert-reranker"},
};

static void start(void)
{
    const char *sources[COUNT_OF(fixtures)];
    struct path folder = source_path("tests/fixtures/checkpoints");
    for (size_t i = 0; i < COUNT_OF(fixtures); i++)
        REQUIRE((sources[i] = path_join(&rig.arena, folder.text, fixtures[i])));
    route_rig_start(&rig, (struct string_list){sources, COUNT_OF(sources)});
}

bool fuzz_text(struct text input)
{
    if (!rig.api.catalog)
        start();
    return route_rig_post(&rig, input);
}
