#include "base/macros.h"
#include "server/api/router.h"
#include "tests/unit/harness.h"

static const struct route routes[] = {
    {"POST", .pattern = "/models/{model}/infer"},
    {"GET", .pattern = "/models/{model}"},
    {"DELETE", .pattern = "/models/{model}"},
    {"GET", .pattern = "/health"},
    {0},
};

/* Each test has a process of its own. */
static struct arena arena;
static struct error err;
static struct route_match match;

static enum status route(const char *method, const char *path)
{
    return router_match(routes, method, path, &arena, &match, &err);
}

static const struct {
    const char *method, *path;
    int route;
    const char *model, *version;
} matches[] = {
    {"GET", "/health", 3, NULL, NULL},
    {"HEAD", "/health", 3, NULL, NULL},
    {"DELETE", "/models/m", 2, "m", NULL},
    {"POST", "/models/org/m/infer", 0, "org/m", NULL},
    {"POST", "/models/org/m/versions/12/infer", 0, "org/m", "12"},
    {"GET", "/models/a%20b%2fc%C3%A9+", 1, "a b/c\xc3\xa9+", NULL},
    {"GET", "/models/infer", 1, "infer", NULL},
    {"GET", "/models/m%2Finfer", 1, "m/infer", NULL},
    {"GET", "/models/m/versions/new", 1, "m/versions/new", NULL},
    {"GET", "/models/m%2Fversions%2F1", 1, "m/versions/1", NULL},
    {"GET", "/models/versions/1", 1, "versions/1", NULL},
};

TEST_EACH(a_path_gives_its_route_model_and_version, COUNT_OF(matches))
{
    ASSERT_OK(route(matches[_i].method, matches[_i].path));
    ck_assert_ptr_eq(match.route, &routes[matches[_i].route]);
    ck_assert_pstr_eq(match.model, matches[_i].model);
    ck_assert_pstr_eq(match.version, matches[_i].version);
}

TEST(another_method_gets_the_list_of_those_allowed)
{
    ASSERT_OK(route("PUT", "/models/m"));
    ck_assert_ptr_null(match.route);
    ck_assert_str_eq(match.allowed, "GET, HEAD, DELETE");

    ASSERT_OK(route("GET", "/models/m/infer"));
    ck_assert_str_eq(match.allowed, "POST");
}

TEST(other_paths_are_refused)
{
    ASSERT_FAILS(route("GET", "/health/x"), ST_NOT_FOUND, "no route for GET /health/x");
    ASSERT_FAILS(route("GET", "/models/"), ST_NOT_FOUND, "no route");
    ASSERT_FAILS(route("GET", "/models/a%"), ST_INVALID, "percent-encoding");
    ASSERT_FAILS(route("GET", "/models/a%4"), ST_INVALID, "percent-encoding");
    ASSERT_FAILS(route("GET", "/models/a%00b"), ST_INVALID, "percent-encoding");
}
