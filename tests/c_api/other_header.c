/* Looks for a tool as an old mstx header does: it has one module of three calls, and no domains. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

typedef void (*function)(void);
typedef int (*table_getter)(int, function ***, unsigned int *);

static function mark, start, end;
static function *table[] = {0, &mark, &start, &end, 0};

static int get_table(int module, function ***out, unsigned int *size) {
    if (module != 1) return 1;
    *out = table;
    *size = 4;
    return 0;
}

int main(void) {
    int (*inject)(table_getter) = (int (*)(table_getter))dlsym(RTLD_DEFAULT, "InitInjectionMstx");
    if (!inject || inject(get_table) != 0) return 1;
    uint64_t id = ((uint64_t (*)(const char *, void *))start)("found", 0);
    ((void (*)(uint64_t))end)(id);
    return 0;
}
